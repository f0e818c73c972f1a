"""Which keys may differ when a run goes on. Any other would make its state or its record wrong."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from sfdist.base.errors import InputError
from sfdist.config.loading import fields_of
from sfdist.config.schema import RunConfig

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


def require_same_run(config: RunConfig, earlier: RunConfig) -> None:
    changes = [
        f"{key}: was {was!s:.200} in the run in {config.run_dir}, so it cannot be {now!s:.200}"
        for key, was, now in _pairs(earlier, config)
        if (was != now and not key.startswith(_FREE)) or (key == "total_steps" and now < was)
    ]
    if changes:
        raise InputError("\n".join([*changes, "Go on with the run's values or another run_dir."]))


def _pairs(earlier: RunConfig, config: RunConfig) -> Iterator[tuple[str, Any, Any]]:
    for key, _ in fields_of(type(config)):
        was, now = (reduce(getattr, key.split("."), each) for each in (earlier, config))
        yield key, was, now
