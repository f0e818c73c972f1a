"""Users' own classes and functions, named by import path."""

import contextlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from sfdist.base.errors import InputError, SfdistError, user_code_failed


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


def unquoted(kwargs: Mapping[str, Any], taker: Callable[..., Any]) -> dict[str, Any]:
    """Text becomes a number or a truth value where the default is one: "False" would be true."""
    found = dict(kwargs)
    texts = {name: value for name, value in kwargs.items() if isinstance(value, str)}
    parameters = inspect.signature(taker).parameters if texts else {}
    for name in texts.keys() & parameters.keys():
        default, text = parameters[name].default, texts[name]
        if isinstance(default, bool):
            found[name] = {"true": True, "false": False}.get(text.lower(), text)
        elif isinstance(default, int | float):
            with contextlib.suppress(ValueError):
                number = float(text)
                found[name] = (
                    int(number) if number.is_integer() and type(default) is int else number
                )
    return found


def env_kwargs(registered: EnvSpec, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    entry = registered.entry_point
    return unquoted(kwargs, entry if callable(entry) else load_env_creator(str(entry)))


def call(
    factory: Callable[..., Any], path: str, key: str, argument: Any, kwargs: Mapping[str, Any]
) -> Any:
    try:
        return factory(argument, **unquoted(kwargs, factory))
    except SfdistError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
            raise InputError(f"{key}: cannot build {path} with {dict(kwargs)}: {error}") from None
        raise user_code_failed(f"{key}={path}", error) from None
