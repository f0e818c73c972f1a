"""Requests to S3, through obstore, which are retried until the store answers."""

import os
import re
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from sfdist.base.errors import SfdistError, SfdistWarning
from sfdist.base.extras import import_extra

Answer = TypeVar("Answer")
_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"),
)
_OUTAGE_S, _FIRST_CONTACT_S = 900, 10  # a store that has never answered is more likely mistyped
_LONGEST_PAUSE_S = 2
# Time-outs, a race between conditional puts, and throttling.
_PASSING = "408", "400 RequestTimeout", "409 ConditionalRequestConflict", "429"

_answered: set[str] = set()  # buckets


class Unreachable(SfdistError):
    """It is no OSError or ValueError, so that it is never taken for a missing or damaged file."""


def request(bucket: str, key: str, send: Callable[[Any], Answer]) -> Answer:
    """`send` gets obstore's store. A condition that is not met raises FileExistsError."""
    errors, where = import_extra("obstore.exceptions", "s3"), f"s3://{bucket}/{key}"
    began, pause = time.monotonic(), 0.1
    patience_s = _OUTAGE_S if bucket in _answered else _FIRST_CONTACT_S
    while True:
        try:
            answer = send(_store(bucket, tuple(map(os.environ.get, _VARIABLES))))
            _answered.add(bucket)
            return answer
        except (errors.BaseError, FileNotFoundError) as error:
            status, cause = _status_and_cause(error)
            is_unmet = isinstance(error, errors.AlreadyExistsError | errors.PreconditionError)
            if is_unmet and not cause.startswith(_PASSING):
                raise FileExistsError(where) from None
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in cause:
                _answered.add(bucket)
                raise FileNotFoundError(2, "No such object", where) from None
            if status.startswith(("3", "4")) and not cause.startswith(_PASSING):
                raise Unreachable(
                    f"{where}: the store refused ({cause}). Check the bucket, AWS_REGION and the "
                    "credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                ) from None
        if (waited_s := time.monotonic() - began) > patience_s:
            _answered.discard(bucket)  # or the run would wait as long again to tidy up
            raise Unreachable(
                f"{where}: could not be reached in {waited_s:.0f} s ({cause}). "
                "Check AWS_ENDPOINT_URL and the credentials. Nothing that was saved is lost"
            )
        if waited_s > _FIRST_CONTACT_S:
            message = f"s3://{bucket} does not answer. Trying for up to {patience_s} s."
            warnings.warn(message, SfdistWarning, stacklevel=1)
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_S))


class Access:
    """How this process reaches its buckets, for an actor whose node may not know."""

    def __init__(self) -> None:
        self._buckets = set(_answered)
        self._variables = {name: os.environ.get(name) for name in _VARIABLES if _answered}

    def adopt(self) -> None:
        _answered.update(self._buckets)
        if self._variables.get("AWS_ACCESS_KEY_ID"):  # a node's own token is for other keys
            os.environ.pop("AWS_SESSION_TOKEN", None)
        os.environ.update({name: value for name, value in self._variables.items() if value})


@cache
def _store(bucket: str, variables: tuple[str | None, ...]) -> Any:
    """obstore reads the variables itself. They are here so that a change makes a new client."""
    options = {"allow_http": True, "connect_timeout": "5s", "read_timeout": "30s", "timeout": "24h"}
    return import_extra("obstore.store", "s3").S3Store(
        bucket, client_options=options, retry_config={"max_retries": 0}
    )


def _status_and_cause(error: Exception) -> tuple[str, str]:
    """Nothing more is passed on, since S3's own words may quote the credentials."""
    status = re.search(r"status code: (\d{3})[\w ]*", str(error))
    code = re.search(r"<Code>(\w+)</Code>", str(error))
    if "redirect without LOCATION" in str(error):
        return "301", "the bucket is in another region"
    if status is None:
        return "", "no answer"
    return status[1], f"{status[1]} {code[1]}" if code else status[1]
