"""Users' own classes and functions, named by import path."""

import contextlib
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sfdist.base import callables
from sfdist.base.errors import InputError, SfdistError, suggestion, user_code_failed

_NOT_TYPES = {"class", "None", "NoneType", "Optional", "Union", "typing", "pathlib", "os"}
_TEXT, _LISTS = {"str", "Path", "PathLike"}, {"list", "List", "Sequence", "collections", "abc"}
FACTORY_ID = "Factory"
_MINIGRID_IDS = ("MiniGrid-", "BabyAI-")
_STOCK_PACKAGES = {"gymnasium", "mo_gymnasium", "minigrid"}
_NOT_TEXT = {"int", "float", "bool"}


def resolve(path: str, key: str) -> Callable[..., Any]:
    """The callable at `module:name`. `key` is the setting to blame when there is none."""
    try:
        found = callables.local_ones().get(path) or pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        if callables.is_local(path):
            raise InputError(
                f"{key}: {path} exists only in the program that gave it. To use it from another, "
                "define it at the top level of a module"
            ) from None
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


def asks_for(function: Callable[..., Any], name: str, after: int) -> bool:
    """Whether it has an argument of this name, beyond so many that are given by position."""
    parameters = inspect.signature(function).parameters
    return name in list(parameters)[after:] or (
        name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
    )


def env_kwargs(registered: EnvSpec, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return unquoted(kwargs, _creator(registered))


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


def import_registrations(env_id: str) -> None:
    importlib.import_module("mo_gymnasium")
    importlib.import_module("sfdist.tabular.env")
    module, _, _ = env_id.rpartition(":")
    if env_id.startswith(_MINIGRID_IDS) and env_id not in gym.registry:
        module = "minigrid"
    if not module or callables.is_local(env_id):
        return
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        extra = ". Run pip install 'sfdist[minigrid]'" * (error.name == "minigrid")
        raise InputError(f"env.id: cannot import {module}: {error}{extra}") from None
    except Exception as error:
        raise user_code_failed(f"env.id: importing {module}", error) from None


def find_registration(env_id: str) -> EnvSpec:
    """For the path of a class or function that makes the environment, one that calls it."""
    import_registrations(env_id)
    module, _, name = env_id.rpartition(":")
    versions = [spec for spec in gym.registry.values() if spec.id == f"{name}-v{spec.version}"]
    # As in gymnasium.make, no version means the newest.
    found = gym.registry.get(name) or max(versions, key=lambda v: v.version or 0, default=None)
    if found and _is_another(found, env_id):
        raise InputError(
            f"env.id: {name} is also the name of {found.id}, which makes something else. "
            "Give that id, or a function with another name"
        )
    if found:
        return found
    if callables.is_local(env_id) or _defines(module, name):
        return EnvSpec(FACTORY_ID, resolve(env_id, "env.id"))
    if module:
        known = [*gym.registry, *vars(importlib.import_module(module))]
        hint = f", and {module} defines no such name.{suggestion(name, known)}"
    else:
        own = " For your own, write module:Id or module:function."
        hint = f".{suggestion(name, gym.registry) or own}"
    raise InputError(f"env.id: no environment is registered as {name}{hint}")


def _is_another(registered: EnvSpec, env_id: str) -> bool:
    """Whether the user's own class or function only shares its name, as a `Taxi` might."""
    module, _, name = env_id.rpartition(":")
    if given := callables.given.get(env_id):
        return bool(registered.kwargs) or _creator(registered) != given
    if not _defines(module, name) or (creator := _creator(registered)) == resolve(env_id, "env.id"):
        return False
    return creator.__module__.partition(".")[0] in _STOCK_PACKAGES - {module.partition(".")[0]}


def _defines(module: str, name: str) -> bool:
    return bool(module) and hasattr(importlib.import_module(module), name.partition(".")[0])


def text_arguments(path: str, is_env: bool) -> dict[str, bool]:
    """Those of an environment, class or function that take text, and whether an annotation says so.

    Without one, their default is text.
    """
    try:
        registered = find_registration(path) if is_env else None
        taker = _creator(registered) if registered else resolve(path, "")
        parameters = inspect.signature(taker).parameters
    except Exception:  # reported when the thing is built
        return {}
    defaults = {name: each.default for name, each in parameters.items()}
    found = {}
    for name, default in (defaults | (registered.kwargs if registered else {})).items():
        annotation = parameters[name].annotation if name in parameters else ""
        words = set(re.findall(r"\w+", str(annotation))) - _NOT_TYPES
        if words & _TEXT and words <= _TEXT | _LISTS:
            found[name] = True
        elif isinstance(default, str) and default != "auto" and words.isdisjoint(_NOT_TEXT):
            found[name] = False
    return found


def _creator(registered: EnvSpec) -> Callable[..., Any]:
    return creator_at(registered.entry_point or registered.vector_entry_point)


def creator_at(entry_point: Any) -> Callable[..., Any]:
    return entry_point if callable(entry_point) else load_env_creator(str(entry_point))
