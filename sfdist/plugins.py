"""Users' own classes and functions, named by import path."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from sfdist.errors import InputError, SfdistError, user_code_failed


def resolve(path: str, key: str) -> Callable[..., Any]:
    """The callable at `module:name`. `key` is the setting to blame when there is none."""
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"{key}: cannot import {path}: {error}") from None
    if not callable(found):
        raise InputError(f"{key}: {path} is not a class or function; write module:name")
    return found


def construct(path: str, key: str, argument: Any, kwargs: Mapping[str, Any]) -> Any:
    """Call `path(argument, **kwargs)`."""
    return call(resolve(path, key), path, key, argument, kwargs)


def call(
    factory: Callable[..., Any], path: str, key: str, argument: Any, kwargs: Mapping[str, Any]
) -> Any:
    try:
        return factory(argument, **kwargs)
    except SfdistError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
            raise InputError(f"{key}: cannot build {path} with {dict(kwargs)}: {error}") from None
        raise user_code_failed(f"{key}={path}", error) from None
