"""Classes and functions that a program gives in place of their import paths."""

import contextlib
import hashlib
import pkgutil
import secrets
from collections.abc import Callable
from typing import Any

import cloudpickle

given: dict[str, Callable[..., Any]] = {}  # by the path that stands for each


def as_path(value: Any) -> Any:
    """What has no path, such as a lambda, gets a name and a fingerprint. Text stays as it is."""
    if not callable(value):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    name = f"{named.__module__}:{named.__qualname__}"
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(name) == value:
            given[name] = value
            return name
    earlier = (path for path, each in given.items() if each is value)
    given[path := next(earlier, None) or f"{name}#{_fingerprint(value)}"] = value
    return path


def _fingerprint(value: Any) -> str:
    """Of its code and arguments, so that a run cannot go on with another of the same name."""
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()[:8]
    except Exception:  # then nothing can show that two are the same
        return secrets.token_hex(4)


def is_local(path: str) -> bool:
    """Whether no other program can import it."""
    return path.startswith("__main__:") or "#" in path


def local_ones() -> dict[str, Callable[..., Any]]:
    return {path: each for path, each in given.items() if is_local(path)}
