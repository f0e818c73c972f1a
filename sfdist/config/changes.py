"""Which keys may differ when a run goes on. Any other would make its state or its record wrong."""

from operator import attrgetter
from typing import Any, TypeVar

from sfdist.base.errors import InputError
from sfdist.config.loading import dotted, fields_of, merge
from sfdist.config.schema import RunConfig
from sfdist.config.values import Section

Schema = TypeVar("Schema", bound=RunConfig)

_FREE = (
    "run_dir",
    "total_steps",
    "timeout_s",
    "collectors.count",
    "collectors.cpus",
    "replay.capacity",
    "replay.shards",
    "learner.device",
    "learner.cpus",
    "learner.precision",
    "learner.compile",
    "evaluation.every_steps",
    "checkpoint.",
    "wandb.",
)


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


def continuing(config: Schema, earlier: Schema) -> Schema:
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
