"""The settings of a run that has `start_from`: those that are not given are that run's."""

from operator import attrgetter
from typing import Any

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.changes import given_settings, overriding
from sfdist.config.loading import CONFIG, dotted, fields_of, load_config
from sfdist.config.schema import Config

_NOT_INHERITED = "run_dir", "wandb.", "start_from"
_OF_THE_ROWS = "learner.batch_size", "replay.samples_per_insert"
_MORE_ROWS = 4  # times as many in each update of a refinement
_OF_THE_STEPS = "env.id", "env.kwargs", "env.wrappers", "env.cumulants", "env.action_mask"
_OF_THE_AGENT = (
    *("baseline", "method.kind", "network."),
    *("features.kind", "features.kwargs", "features.dim", "features.source"),
)


def source_config(folder: Location) -> Config:
    if not (folder / CONFIG).is_file():
        cause = f"holds no {CONFIG}" if folder.exists() else "no such folder"
        raise InputError(f"start_from: {folder}: {cause}; give the run_dir of a run")
    try:
        return load_config(folder / CONFIG)
    except InputError as error:
        first = str(error).splitlines()[0]
        raise InputError(f"start_from: {folder} holds no run of train ({first})") from None


def inheriting(config: Config) -> Config:
    if config.start_from is None:
        return config
    source = source_config(config.start_from)
    dropped = *_NOT_INHERITED, *_of_other_experience(config, source)
    theirs = {k: v for k, v in dotted(given_settings(source)) if not k.startswith(dropped)}
    merged = overriding(config, theirs | _features_going_on(source) | _refining(config, source))
    for key, _ in fields_of(Config):
        was, now = map(attrgetter(key), (source, merged))
        if key.startswith(_OF_THE_AGENT) and was != now:
            raise InputError(
                f"{key}: is {was!s:.200} in {config.start_from}, whose agent this run begins "
                f"with, so it cannot be {now!s:.200}. Leave the key out"
            )
    keeps_data = source.data.path and source.env.id and not config.is_given("data.path")
    if keeps_data and (env_key := changed_env_key(merged, source)):
        raise InputError(
            f"{env_key}: differs from that of {config.start_from}, which learned from a data set "
            "of the old environment. Add data.path=null to go on in the new one, or name a data set"
        )
    if not merged.features.source and (unused := merged.features.unused_key):
        raise InputError(f"{unused}: is for learned features, but those of that run are given")
    return merged


def changed_env_key(config: Config, source: Config) -> str | None:
    """The first by which the steps of the two would differ."""
    keys = (key for key in _OF_THE_STEPS if attrgetter(key)(config) != attrgetter(key)(source))
    return next(keys, None)


def _of_other_experience(config: Config, source: Config) -> tuple[str, ...]:
    """The keys that mean nothing with another data set, or with collectors in its place."""
    path = config.data.path if config.is_given("data.path") else source.data.path
    if path and not config.is_given("data.path") and config.is_given("total_steps"):
        raise InputError(
            f"total_steps: {config.start_from} learned from a data set, which takes no steps. Add "
            "data.path=null to go on in the environment, or give total_updates"
        )
    if not path:
        return "data.", "total_updates"
    if not source.data.path:
        return "data.", "total_updates", "total_steps"
    return "total_steps", *(("data.ends", "data.terminals") if path != source.data.path else ())


def _features_going_on(source: Config) -> dict[str, Any]:
    """They have had their warm-up, and stay frozen if they were."""
    if not source.features.is_learned:
        return {}
    freeze = source.features.freeze_after_steps
    is_frozen = freeze is not None and freeze < source.length
    return {"features.warmup_steps": 0, "features.freeze_after_steps": 0 if is_frozen else None}


def _refining(config: Config, source: Config) -> dict[str, Any]:
    """What suits a short run for a few tasks better than the source's own values."""
    if not config.tasks.names_rewards or (source.start_from and source.tasks.names_rewards):
        return {}
    if source.features.has_own_method:
        return {"learner.optimiser": "soap"}  # it gains far more than their Adam in equal time
    if any(map(config.is_given, _OF_THE_ROWS)):
        return {}
    # What is left to gain is smaller than the noise of the batches that it was learned from.
    return {key: _MORE_ROWS * attrgetter(key)(source) for key in _OF_THE_ROWS}
