"""Requests to S3, through obstore, which are retried until the store answers."""

import re
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from sfdist.base import aws
from sfdist.base.errors import SfdistError, SfdistWarning
from sfdist.base.extras import import_extra

Answer = TypeVar("Answer")
_OUTAGE_S, _FIRST_CONTACT_S = 900, 10  # a store that has never answered is more likely mistyped
_LONGEST_PAUSE_S = 2
_READ_TIMEOUT_S = 30.0  # it also runs while a body is sent, so it doubles for a slow link
# Time-outs, races between writers, throttling, and an upload whose last answer was lost.
_PASSING = (
    *("408", "400 RequestTimeout", "409 ConditionalRequestConflict", "409 OperationAborted"),
    *("429", "404 NoSuchUpload", "500", "502", "503", "504", "no answer"),
)
_OF_TRANSPORT = "HTTP error|error sending request|error decoding response body|Error reading"
_CHECK = "Check AWS_PROFILE, the role, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

_answered: set[str] = set()  # buckets


class Unreachable(SfdistError):
    """It is no OSError or ValueError, so that it is never taken for a missing or damaged file."""


def request(bucket: str, key: str, send: Callable[[Any], Answer]) -> Answer:
    """`send` gets obstore's store. A condition that is not met raises FileExistsError."""
    errors, where = import_extra("obstore.exceptions", "s3"), f"s3://{bucket}/{key}"
    patience_s = _OUTAGE_S if bucket in _answered else _FIRST_CONTACT_S
    failing_since, pause, timeout_s = None, 0.1, _READ_TIMEOUT_S
    while True:
        began = time.monotonic()
        try:
            settings = aws.store_settings()
            answer = send(_store(bucket, tuple(settings.items()), aws.variables(), timeout_s))
            _answered.add(bucket)
            return answer
        except aws.NoIdentity as error:
            cause = f"AWS gave no credentials: {error}"
            if bucket not in _answered:  # else the service that renews them may come back
                raise Unreachable(f"{where}: {cause}. {_CHECK}") from None
        except (errors.BaseError, FileNotFoundError, ValueError) as error:
            if not (cause := _cause(error)).startswith(_PASSING):
                _raise_refusal(error, cause, bucket, where)
        if time.monotonic() - began >= timeout_s:
            timeout_s *= 2
        failing_since = failing_since or (time.monotonic() if bucket in _answered else began)
        if (waited_s := time.monotonic() - failing_since) > patience_s:
            _answered.discard(bucket)  # or the run would wait as long again to tidy up
            raise Unreachable(
                f"{where}: could not be reached in {waited_s:.0f} s ({cause}). "
                "Check AWS_ENDPOINT_URL and the credentials. Nothing that was saved is lost"
            )
        if waited_s > _FIRST_CONTACT_S:
            message = f"s3://{bucket} does not answer. Trying for up to {patience_s} s."
            warnings.warn(message, SfdistWarning, stacklevel=1)
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_S))


def _raise_refusal(error: Exception, cause: str, bucket: str, where: str) -> None:
    errors = import_extra("obstore.exceptions", "s3")
    if isinstance(error, errors.AlreadyExistsError | errors.PreconditionError):
        raise FileExistsError(where) from None
    if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in cause:
        _answered.add(bucket)
        raise FileNotFoundError(2, "No such object", where) from None
    advice = f"Check the bucket, AWS_REGION and the permissions. {_CHECK}"
    if cause.startswith("501"):
        advice = "It may lack the conditional writes that a run needs"
    elif not cause[:3].isdigit():
        advice = "Check the AWS_ variables, and that no key under the prefix holds //"
    raise Unreachable(f"{where}: the store refused ({cause}). {advice}") from None


class Access:
    """How this process reaches its buckets, for an actor whose node may not know."""

    def __init__(self) -> None:
        self._buckets = set(_answered)
        self._identity = None
        with suppress(aws.NoIdentity):  # it may have been an earlier run that used a store
            self._identity = aws.Identity.of_this_process() if _answered else None

    def adopt(self) -> None:
        _answered.update(self._buckets)
        if self._identity:
            self._identity.adopt()


@lru_cache(maxsize=16)
def _store(bucket: str, settings: aws.Variables, variables: aws.Variables, timeout_s: float) -> Any:
    """obstore reads the variables itself. They are here so that a change makes a new client."""
    timeouts = {"connect_timeout": "5s", "read_timeout": f"{timeout_s:g}s", "timeout": "24h"}
    return import_extra("obstore.store", "s3").S3Store(
        bucket,
        # A bulk delete reports a refusal inside an answer of success.
        config=dict(settings) | {"disable_bulk_delete": True},
        client_options={"allow_http": True} | timeouts,
        retry_config={"max_retries": 0},
    )


def _cause(error: Exception) -> str:
    """Nothing more is passed on, since S3's own words may quote the credentials."""
    status = re.search(r"status code: (\d{3})[\w ]*", text := str(error))
    code = re.search(r"<Code>(\w+)</Code>", text)
    if "redirect without LOCATION" in text:
        return "301, as the bucket is in another region"
    if status:
        return f"{status[1]} {code[1]}" if code else status[1]
    if code and code[1] in ("InternalError", "SlowDown"):  # inside a 200, as an upload completes
        return f"500 {code[1]}"
    return "no answer" if re.search(_OF_TRANSPORT, text) else text.partition("\n")[0][:200]
