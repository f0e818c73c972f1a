"""Classes and functions that a program gives in place of their import paths."""

import contextlib
import itertools
import pkgutil
from collections.abc import Callable
from typing import Any

given: dict[str, Callable[..., Any]] = {}  # by the path that stands for each


def as_path(value: Any) -> Any:
    """What has no path, such as a lambda, gets a name and a number. Text stays as it is."""
    if not callable(value):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    name = f"{named.__module__}:{named.__qualname__}"
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(name) == value:
            given[name] = value
            return name
    paths = (f"{name}#{number}" for number in itertools.count(1))
    return next(path for path in paths if given.setdefault(path, value) == value)


def is_local(path: str) -> bool:
    """Whether no other program can import it."""
    return path.startswith("__main__:") or "#" in path


def local_ones() -> dict[str, Callable[..., Any]]:
    return {path: each for path, each in given.items() if is_local(path)}
