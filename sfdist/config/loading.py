"""From a preset or file, `key=value` overrides and a run's saved settings to a checked config."""

import ast
import contextlib
import os
import typing
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from sfdist.base.errors import InputError, suggestion
from sfdist.config.schema import TASK_KEYS, Config, RunConfig
from sfdist.config.values import Section, parse_yaml, read_yaml

Schema = TypeVar("Schema", bound=BaseModel)
CONFIG, STARTS = "config.yaml", "starts.jsonl"  # in a run's folder
Source = str | os.PathLike[str]

# When an override changes the key on the left, the file's keys on the right no longer apply.
_DEPENDENT_KEYS = {
    "tasks.kind": ("tasks.fixed", "tasks.kwargs"),
    "mdp": ("mdp_kwargs",),
    "network.encoder": ("network.encoder_kwargs",),
    "features.kind": ("features.kwargs",),
} | {key: tuple(set(TASK_KEYS) - {key}) for key in TASK_KEYS}
Run = TypeVar("Run", bound=RunConfig)

# These may differ when a run goes on. Any other would make its state or its record wrong.
_FREE = (
    *("run_dir", "total_steps", "timeout_s", "evaluation.every_steps", "checkpoint.", "wandb."),
    *("collectors.count", "collectors.cpus", "replay.capacity", "replay.shards"),
    *("learner.device", "learner.cpus", "learner.precision", "learner.compile"),
)


def load_config(source: Source | None = None, *overrides: str) -> Config:
    """The settings of `sfdist train [source] [overrides ...]`."""
    return load(Config, source, overrides)


def load(schema: type[Schema], source: Source | None, overrides: Sequence[str]) -> Schema:
    return merge(schema, read_settings(source), parse_overrides(schema, overrides))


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
        if key in changes and changes[key] != base.get(key):
            base = {name: value for name, value in base.items() if not name.startswith(dependents)}
    merged = OmegaConf.create()
    for key, value in (*base.items(), *pairs):
        try:
            OmegaConf.update(merged, key, value)
        except (OmegaConfBaseException, ValueError, TypeError) as error:
            raise InputError(f"{key}: cannot be {value!r}: {str(error).splitlines()[0]}") from None
    return validate(schema, OmegaConf.to_container(merged, resolve=False))


def validate(schema: type[Schema], settings: Any) -> Schema:
    try:
        return schema.model_validate(settings)
    except ValidationError as failure:
        raise InputError("\n".join(_explain(schema, e) for e in failure.errors())) from None


def presets() -> dict[str, Path]:
    in_wheel, in_checkout = Path(__file__).parent / "presets", Path(__file__).parents[2] / "configs"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def fields_of(schema: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of a schema."""
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from ((f"{name}.{key}", leaf) for key, leaf in fields_of(type(field.default)))
        else:
            yield name, field


def _locate(source: Source) -> Path:
    path = Path(source).expanduser()
    if str(source) in presets() and not path.is_file():
        return presets()[str(source)]
    if not path.exists():
        hint = suggestion(path.stem, presets()) or f" The presets are {', '.join(presets())}."
        raise InputError(f"{source}: no such file or preset.{hint}")
    return path


def _read(path: Path) -> dict[str, Any]:
    """The file's settings by dotted key."""
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise InputError(f"{path}: must hold `key: value` lines, not a list")
    flat: dict[str, Any] = {}
    for key, leaf in dotted(settings):
        if key in flat:
            raise InputError(f"{path}, line {_line_of(path, key)}: {key} is given twice")
        flat[key] = leaf
    if path.name == CONFIG and path.with_name(STARTS).exists():
        flat["run_dir"] = str(path.resolve().parent)  # a run's own, whose folder may have moved
    # Empty headings first, so that none wipes out a dotted key beneath it.
    return dict(sorted(flat.items(), key=lambda item: item[1] is not None))


def _line_of(path: Path, dotted_key: str) -> int:
    text = path.read_text(encoding="utf-8-sig")
    return text.partition(dotted_key)[0].count("\n") + 1


def _parse_override(schema: type[BaseModel], text: str) -> tuple[str, Any]:
    key, equals, value = text.removeprefix("--").partition("=")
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
        with contextlib.suppress(ValueError, SyntaxError):
            return key, ast.literal_eval(value)
    return key, parse_yaml(f"value: {value}", key)["value"]


def _takes_text(annotation: Any) -> bool:
    """Text is taken as typed: a folder named 007 is not the number 7."""
    origin = typing.get_origin(annotation)
    if origin in (list, dict):
        return False
    is_text = annotation is str or annotation is Path or origin is Literal
    return is_text or any(map(_takes_text, typing.get_args(annotation)))


def _explain(schema: type[BaseModel], error: Any) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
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
    return f"{key}{places}: {error['msg'].removeprefix('Input ')}, not {error['input']!r}"


def given_settings(config: RunConfig) -> dict[str, Any]:
    """As `config.yaml` would hold them."""
    settings = config.model_dump(mode="json", warnings=False)
    for name, value in config:
        if isinstance(value, Section):
            keys = settings[name].items()
            settings[name] = {key: v for key, v in keys if config.is_given(f"{name}.{key}")}
        elif not config.is_given(name):
            del settings[name]
    return settings


def continuing(config: Run, earlier: Run) -> Run:
    """A key that is not given keeps the run's value, so a newer default cannot change the run."""
    saved, given = (dict(dotted(given_settings(each))) for each in (earlier, config))
    if "collectors.count" in given and "replay.shards" in saved:  # each shard needs a collector
        saved["replay.shards"] = min(saved["replay.shards"], given["collectors.count"] or 1)
    return merge(type(config), saved, given)


def require_same_run(config: RunConfig, earlier: RunConfig) -> None:
    changes = []
    for key, _ in fields_of(type(config)):
        was, now = map(attrgetter(key), (earlier, config))
        if (was != now and not key.startswith(_FREE)) or (key == "total_steps" and now < was):
            where = f"in the run in {config.run_dir}"
            changes.append(f"{key}: was {was!s:.200} {where}, so it cannot be {now!s:.200}")
    if changes:
        raise InputError("\n".join([*changes, "Go on with the run's values or another run_dir."]))
