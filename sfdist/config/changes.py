"""What a run that goes on keeps of its settings, and which of them may differ."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, TypeVar

from sfdist.base.errors import InputError
from sfdist.config.loading import dotted, fields_of, merge, validate
from sfdist.config.schema import RunConfig
from sfdist.config.values import Section

Run = TypeVar("Run", bound=RunConfig)

# These may differ when a run goes on. Any other would make its state or its record wrong.
_LENGTHS = "total_steps", "total_updates"
_FREE = (
    *(*_LENGTHS, "run_dir", "timeout_s", "evaluation.every_steps", "checkpoint.", "wandb."),
    *("env.may_change", "env.cumulant_names"),
    *("collectors.count", "collectors.cpus", "replay.capacity", "replay.shards"),
    *("learner.count", "learner.device", "learner.cpus", "learner.precision", "learner.compile"),
)
_MOVABLE = "evaluation.transitions", "data.path"  # these are compared by their contents


def given_settings(config: RunConfig) -> dict[str, Any]:
    """As `config.yaml` would hold them."""
    settings = config.model_dump(mode="json", warnings=False)
    for name, value in config:
        if isinstance(value, Section):
            keys = settings[name].items()
            settings[name] = {key: v for key, v in keys if config.is_given(f"{name}.{key}")}
        elif name not in settings:  # `model_copy` takes any key, and validation will name it
            settings[name] = value
        elif not config.is_given(name):
            del settings[name]
    return settings


def given_keys(config: RunConfig) -> set[str]:
    return {key for key, _ in fields_of(type(config)) if config.is_given(key)}


def changed(config: Run, values: Mapping[str, Any]) -> Run:
    """A checked copy, in which these dotted keys are given too."""
    settings = given_settings(config)
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (settings.setdefault(section, {}) if section else settings)[name] = value
    return validate(type(config), settings)


def continuing(config: Run, earlier: Run) -> Run:
    """A key that is not given keeps the run's value, so a newer default cannot change the run."""
    return overriding(config, dict(dotted(given_settings(earlier))))


def overriding(config: Run, saved: dict[str, Any]) -> Run:
    """The config's given keys over another run's, which are dotted."""
    saved, given = dict(saved), dict(dotted(given_settings(config)))
    count = given.get("collectors.count")
    is_number = count not in (None, "auto")
    if is_number and "replay.shards" in saved and not (count and saved.get("data.path")):
        saved["replay.shards"] = min(saved["replay.shards"], count or 1)  # each needs a collector
    if count == 0:
        saved.pop("learner.count", None)
    return merge(type(config), saved, given)


def require_same_run(config: RunConfig, earlier: RunConfig) -> None:
    changes = []
    for key, _ in fields_of(type(config)):
        was, now = map(attrgetter(key), (earlier, config))
        if (was != now and not key.startswith(_FREE)) or (key in _LENGTHS and was and now < was):
            where = f"in the run in {config.run_dir}"
            changes.append(f"{key}: was {was!s:.200} {where}, so it cannot be {now!s:.200}")
    if changes:
        raise InputError("\n".join([*changes, "Go on with the run's values or another run_dir."]))


def fixed_settings(config: RunConfig) -> dict[str, Any]:
    """By dotted key, those that a checkpoint records: the length, and all that may not change."""
    settings = dotted(config.model_dump(mode="json"))
    return {k: v for k, v in settings if k in _LENGTHS or not k.startswith(_FREE)}


def kept_values(config: RunConfig, resumed: RunConfig) -> list[str]:
    """As `key=value`, what a resumed run keeps that this config alone would not have had."""
    alone, kept = fixed_settings(config), fixed_settings(resumed)
    filled_in = ("env.max_episode_steps", *["features."] * bool(alone.get("features.source")))
    changed = (k for k in kept if kept[k] != alone.get(k) and not k.startswith(filled_in))
    return [f"{key}={kept[key]!s:.40}" for key in changed if key not in _MOVABLE]
