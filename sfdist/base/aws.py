"""Who this process is to AWS, and where its store is, as the AWS command line would find them."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sfdist.base.extras import import_extra

_KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_OF_A_PROFILE = (
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
)
_OF_A_MACHINE = "AWS_CONTAINER_", "AWS_WEB_IDENTITY_", "AWS_ROLE_", "AWS_EXECUTION_ENV"
Variables = tuple[tuple[str, str], ...]


class NoIdentity(Exception):
    """Its text is for the user."""


def variables() -> Variables:
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))


def store_settings() -> dict[str, str]:
    """By obstore's names. botocore renews keys that are about to expire."""
    errors = import_extra("botocore.exceptions", "s3")
    try:
        place, credentials = _found(variables())
        keys = credentials and credentials.get_frozen_credentials()
    except (errors.BotoCoreError, errors.ClientError, OSError, RuntimeError) as error:
        raise NoIdentity(f"{error!s:.300}") from None
    names = "access_key_id", "secret_access_key", "session_token"
    return place | {name: key for name, key in zip(names, keys or (), strict=False) if key}


@lru_cache(maxsize=1)
def _found(variables: Variables) -> tuple[dict[str, str], Any]:
    """botocore reads the variables itself. They are here so that a change makes a new session."""
    session = import_extra("botocore.session", "s3").get_session()
    endpoints = import_extra("botocore.configprovider", "s3").ConfiguredEndpointProvider
    # botocore, unlike the command line, passes over AWS_REGION, and a role needs a region.
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    session.set_config_variable("region", region)
    place = {
        "region": region,
        "endpoint": endpoints(session.full_config, session.get_scoped_config(), "s3").provide(),
    }
    is_public = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true")
    if not (credentials := None if is_public else session.get_credentials()) and not is_public:
        raise NoIdentity("no keys, profile or role were found")
    return {name: value for name, value in place.items() if value}, credentials


@dataclass(frozen=True, repr=False)
class Identity:
    """This process's, for an actor whose node may have none or another."""

    given: dict[str, str]
    dropped: tuple[str, ...]  # the node's own, which would win or be mixed with those

    @classmethod
    def of_this_process(cls) -> "Identity":
        """Fixed keys are passed on. Those that expire must be renewed by the node itself."""
        store_settings()  # it names the cause if there is no identity
        given = {k: v for k, v in variables() if not k.startswith(_OF_A_MACHINE)}
        place, credentials = _found(variables())
        given["AWS_REGION"] = place["region"]
        if "endpoint" in place:
            given["AWS_ENDPOINT_URL"] = given["AWS_ENDPOINT_URL_S3"] = place["endpoint"]
        if credentials and not hasattr(credentials, "refresh_needed"):
            keys = zip(_KEYS, credentials.get_frozen_credentials(), strict=False)
            given = {k: v for k, v in given.items() if k not in (*_KEYS, *_OF_A_PROFILE)}
            given |= {name: key for name, key in keys if key}
        has_own = not given.keys().isdisjoint((*_KEYS, *_OF_A_PROFILE))
        return cls(given, (*_KEYS, *_OF_A_PROFILE) if has_own else ())

    def adopt(self) -> None:
        for name in self.dropped:
            os.environ.pop(name, None)
        os.environ.update(self.given)
