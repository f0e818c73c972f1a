"""A preset or file, then `key=value` overrides, checked against a schema."""

import ast
import contextlib
import os
import re
import typing
import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from sfdist.base.errors import InputError, SfdistWarning, suggestion
from sfdist.base.paths import Location, location, require_utf8
from sfdist.config.files import Bare, parse_yaml, plain, read_yaml
from sfdist.config.reference import presets
from sfdist.config.schema import TASK_KEYS, Config

Schema = TypeVar("Schema", bound=BaseModel)
CONFIG, STARTS = "config.yaml", "starts.jsonl"  # in a run's folder
_TIME_LIMIT = "env.max_episode_steps"
Source = str | os.PathLike[str] | Location

# When an override changes the key on the left, the file's keys on the right are dropped.
_DEPENDENT_KEYS = {
    "tasks.kind": ("tasks.fixed", "tasks.kwargs", "tasks.reward"),
    "tasks.reward": ("tasks.kind", "tasks.fixed", "tasks.kwargs"),
    "mdp": ("mdp_kwargs",),
    "method.kind": ("method.kwargs",),
    "network.encoder": ("network.encoder_kwargs",),
    "network.psi": ("network.psi_kwargs",),
    "network.memory": ("network.memory_steps",),
    "features.kind": ("features.kwargs",),
} | dict.fromkeys(TASK_KEYS, TASK_KEYS)


# Each table of arguments, and the key that names what takes them.
_TAKERS = {
    "env.kwargs": "env.id",
    "mdp_kwargs": "mdp",
    "tasks.kwargs": "tasks.kind",
    "features.kwargs": "features.kind",
    "network.encoder_kwargs": "network.encoder",
    "network.psi_kwargs": "network.psi",
}


def load_config(source: Source | None = None, *overrides: str) -> Config:
    """The `Config` of a preset or a YAML file, with overrides such as `"seed=1"`."""
    return load(Config, source, _as_settings(overrides))


def divide(
    schema: type[Schema], settings: Sequence[str], others: tuple[str, ...], command: str
) -> tuple[Schema, list[str]]:
    """A command's own keys, and the settings that change its run's, which begin as `others` do."""
    own, changes = list[str](), list[str]()
    for setting in _as_settings(settings):
        if (key := setting.partition("=")[0]) in schema.model_fields or key == setting:
            own.append(setting)
        elif setting.startswith(others):
            changes.append(setting)
        else:
            known = [
                *schema.model_fields,
                *(o.replace("=", "") + "*" * o.endswith(".") for o in others),
            ]
            is_training = key in dict(fields_of(Config))
            hint = suggestion(key, [*schema.model_fields, *dict(fields_of(Config))]) * (
                not is_training
            )
            cause = "belongs to training" if is_training else "no such key"
            raise InputError(f"{key}: {cause}; {command} takes only {', '.join(known)}.{hint}")
    return load(schema, None, own), changes


def _as_settings(given: Sequence[str]) -> list[str]:
    for setting in given:
        if not isinstance(setting, str):
            raise InputError(f'{setting!r:.80}: give each setting as text, such as "seed=1"')
    return [setting.removeprefix("--") for setting in given]


def load(schema: type[Schema], source: Source | None, overrides: Sequence[str]) -> Schema:
    base, changes = read_settings(source), parse_overrides(schema, overrides)
    if changes.get("env.id", base.get("env.id")) != base.get("env.id") and _is_older_run(base):
        base.pop(_TIME_LIMIT, None)
    return merge(schema, base, changes)


def gives_time_limit(path: Location) -> bool:
    """Whether a run's own file has one that its user chose."""
    return (settings := _read(path)).get(_TIME_LIMIT) is not None and not _is_older_run(settings)


def _is_older_run(settings: dict[str, Any]) -> bool:
    """Up to format 5, a run wrote its environment's time limit down as if it had been given."""
    has_every_key = {
        "checkpoint.every_s",
        "evaluation.labelled_steps",
        "run_dir",
    } <= settings.keys()
    return has_every_key and "method.kind" not in settings


def read_settings(source: Source | None) -> dict[str, Any]:
    return {} if source is None else _read(_locate(source))


def parse_overrides(schema: type[BaseModel], overrides: Sequence[str]) -> dict[str, Any]:
    parsed = (_parse_override(schema, text) for text in overrides)
    return dict(pair for key, value in parsed for pair in dotted({key: value}))


def dotted(settings: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Each section's keys by their full names. What lies deeper, as in `kwargs`, is a value."""
    for name, value in settings.items():
        if isinstance(value, dict) and value and "." not in str(name):
            yield from ((f"{name}.{key}", leaf) for key, leaf in value.items())
        else:
            yield str(name), value


def merge(schema: type[Schema], base: dict[str, Any], *layers: dict[str, Any]) -> Schema:
    """Later layers win. Tables such as `env.kwargs` are merged key by key."""
    pairs = [pair for layer in layers for pair in layer.items()]
    changes = dict(pairs)
    for key, dependents in _DEPENDENT_KEYS.items():
        if key in changes and plain(changes[key]) != plain(base.get(key)):
            base = {name: value for name, value in base.items() if not name.startswith(dependents)}
    merged: dict[str, Any] = {}
    for key, value in (*base.items(), *pairs):
        try:
            _put(merged, re.findall(r"[^.\[\]]+", key) or [key], value)
        except (ValueError, IndexError):
            raise InputError(f"{key}: there is no such item to set") from None
    _keep_text(schema, merged)
    return validate(schema, plain(merged))


def _put(node: Any, path: Sequence[Any], value: Any) -> None:
    name = int(path[0]) if isinstance(node, list) else path[0]
    old = node[name] if isinstance(node, list) else node.get(name)
    if len(path) == 1 and not isinstance(value, dict):
        node[name] = value
        return
    kinds = dict if len(path) == 1 else (dict, list)
    old = old.value if isinstance(old, Bare) else old
    node[name] = child = copy(old) if isinstance(old, kinds) else {}
    for rest, item in [(path[1:], value)] if path[1:] else (([k], v) for k, v in value.items()):
        _put(child, rest, item)


def _keep_text(schema: type[BaseModel], settings: dict[str, Any]) -> None:
    """What was typed for a key or an argument that takes text arrives as it was typed."""

    def place_of(key: str) -> tuple[dict[str, Any], str]:
        section, _, name = key.rpartition(".")
        table = settings.get(section) if section else settings
        return table if isinstance(table, dict) else {}, name

    fields = dict(fields_of(schema))
    for key, field in fields.items():
        table, name = place_of(key)
        if isinstance(table.get(name), Bare) and _takes_text(field.annotation):
            table[name] = table[name].text
    for key in _TAKERS.keys() & fields.keys():
        (table, name), (taker_table, taker) = place_of(key), place_of(_TAKERS[key])
        path = taker_table.get(taker, fields[_TAKERS[key]].default)
        _keep_text_arguments(table.get(name), path, is_env=taker in ("id", "mdp"))
    wrappers = place_of("env.wrappers")[0].get("wrappers")
    for each in wrappers if isinstance(wrappers, list) else [wrappers]:
        if isinstance(each, dict):
            _keep_text_arguments(each.get("kwargs"), each.get("id"), is_env=False)


def _keep_text_arguments(kwargs: Any, taker: Any, is_env: bool) -> None:
    if isinstance(kwargs, dict) and any(isinstance(v, Bare | list) for v in kwargs.values()):
        from sfdist.base import plugins  # Gymnasium is slow to import

        takes_text = plugins.text_arguments(str(taker), is_env)
        for argument in takes_text.keys() & kwargs.keys():
            kwargs[argument] = _as_text(kwargs[argument], is_declared=takes_text[argument])


def _as_text(given: Any, is_declared: bool) -> Any:
    """A default such as "linear" does not rule out a list or false, so those stay what they are."""
    items = given.value if isinstance(given, Bare) else given
    if isinstance(items, list):
        return [_as_text(item, is_declared) for item in items] if is_declared else given
    if isinstance(given, Bare) and (is_declared or given.text.lower() not in ("true", "false")):
        return given.text
    return given


def validate(schema: type[Schema], settings: Any) -> Schema:
    try:
        return schema.model_validate(settings)
    except ValidationError as failure:
        raise InputError(
            "\n".join(dict.fromkeys(_explain(schema, e) for e in failure.errors()))
        ) from None


def fields_of(schema: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of a schema."""
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from ((f"{name}.{key}", leaf) for key, leaf in fields_of(type(field.default)))
        else:
            yield name, field


def _locate(source: Source) -> Location:
    path = location(source).expanduser()
    if str(source) in presets() and not path.is_file():
        return presets()[str(source)]
    if not path.exists():
        hint = (
            suggestion(Path(path.name).stem, presets())
            or f" The presets are {', '.join(presets())}."
        )
        raise InputError(f"{source}: no such file or preset.{hint}")
    return path


def _read(path: Location) -> dict[str, Any]:
    """The file's settings by dotted key."""
    settings = read_yaml(path)
    is_own = path.name == CONFIG and (path.parent / STARTS).exists()
    if is_own:
        require_whole(settings, path)
    elif settings is None:
        warnings.warn(f"{path} is empty, so it changes no default.", SfdistWarning, stacklevel=2)
        return {}
    if not isinstance(settings, dict):
        raise InputError(f"{path}: must hold `key: value` lines, not {settings!r:.80}")
    flat: dict[str, Any] = {}
    for key, leaf in dotted(settings):
        if key in flat:
            raise InputError(f"{path}, line {_line_of(path, key)}: {key} is given twice")
        # A run quotes its text, and its arguments must stay what it trained with.
        flat[key] = plain(leaf) if is_own and "kwargs" in key else leaf
    if is_own:
        flat["run_dir"] = str(path.resolve().parent)  # a run's own, whose folder may have moved
    # Empty headings first, so that none wipes out a dotted key beneath it.
    return dict(sorted(flat.items(), key=lambda item: item[1] is not None))


def require_whole(settings: Any, path: Location) -> None:
    """A run's own file that is cut short is still YAML, and its missing keys would get defaults."""
    keys = dict(dotted(settings)) if isinstance(settings, dict) else {}
    if keys.get("checkpoint.every_s", keys.get("transfer.method")) is None:
        raise InputError(f"{path}: is cut short, as it lacks its last section; restore it")


def _line_of(path: Location, dotted_key: str) -> int:
    text = path.read_text(encoding="utf-8-sig")
    return text.partition(dotted_key)[0].count("\n") + 1


def _parse_override(schema: type[BaseModel], text: str) -> tuple[str, Any]:
    key, equals, value = require_utf8(text).removeprefix("--").partition("=")
    if not key or not equals:
        raise InputError(f"{text}: write settings as key=value, with no spaces around the =")
    if not value.strip():
        raise InputError(f"{key}: has no value after the =; write null to unset it")
    if value in ("None", "null"):
        return key, None
    field = dict(fields_of(schema)).get(key)
    if field and _takes_text(field.annotation):
        return key, value
    if "None" in value:  # `wandb agent` writes lists and dicts as Python does
        with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return key, ast.literal_eval(value)
    is_argument = key.rpartition(".")[0] in _TAKERS and value[0] not in "'\""
    try:
        parsed = parse_yaml(f"value: {value}", key)["value"]
    except InputError as error:
        if not is_argument:
            raise
        parsed = error
    is_whole = isinstance(parsed, dict) or parsed == value  # a table can still be merged
    return key, Bare(value, parsed) if is_argument and not is_whole else parsed


def _takes_text(annotation: Any) -> bool:
    """Text is taken as typed: a folder named 007 is not the number 7."""
    origin = typing.get_origin(annotation)
    if origin in (list, dict):
        return False
    is_text = annotation is str or annotation is Path or origin is Literal
    return is_text or any(map(_takes_text, typing.get_args(annotation)))


def _explain(schema: type[BaseModel], error: Any) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    if key.startswith("env.wrappers.") and error["type"] in ("extra_forbidden", "missing"):
        return "env.wrappers: write each as module:Class or {id: module:Class, kwargs: {...}}"
    if error["type"] == "extra_forbidden":
        value = error["input"]
        while isinstance(value, dict) and value:
            name, value = next(iter(value.items()))
            key += f".{name}"
        known = [name for name, _ in fields_of(schema)]
        same_ending = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
        hint = (
            f" Did you mean {same_ending[0]}?" if len(same_ending) == 1 else suggestion(key, known)
        )
        return f"{key}: no such key.{hint}"
    if error["type"] == "model_type":
        first = next(name for name, _ in fields_of(schema) if name.startswith(key))
        return f"{key}: is a section of keys such as {first}, so it cannot be {error['input']!r}"
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
        return cause if cause.startswith(f"{key}.") or not key else f"{key}: {cause}"
    places = "".join(f"[{part}]" for part in error["loc"] if isinstance(part, int))
    return f"{key}{places}: {error['msg'].removeprefix('Input ')}, not {error['input']!r:.200}"
