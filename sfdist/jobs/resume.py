"""What `sfdist train` makes of a folder that already holds a run."""

from pathlib import Path
from typing import Any

from sfdist.base.errors import InputError
from sfdist.config.changes import require_same_run
from sfdist.config.schema import Config
from sfdist.envs.factory import EnvFactory
from sfdist.storage import checkpoint, run_folder


def match_earlier_run(config: Config, run_dir: Path) -> Config | None:
    """The folder's own config, if it has one. Refuses a `config` that describes another run."""
    earlier = run_folder.earlier_config(run_dir, Config)
    if earlier is not None:
        _fill_in_as_before(config, earlier)
        require_same_run(config, earlier)
    return earlier


def finished_summary(config: Config, run_dir: Path) -> dict[str, Any] | None:
    """None too if the final agent is damaged, since the run can then make it again."""
    summary = run_folder.read_summary(run_dir)
    if summary is None:
        return None
    is_done = summary["env_steps"] == config.total_steps
    if checkpoint.newest_folder(run_dir) is None:  # deleted to save space
        if not is_done:
            raise InputError(f"total_steps: {run_dir} has no checkpoint left to go on from")
        return summary
    if not is_done:
        return None
    saved = checkpoint.load_latest(run_dir, (), check_all=True)
    return summary if saved.env_steps == config.total_steps else None


def reopen(run_dir: Path) -> None:
    """A summary marks a finished run, so that of a run that goes on is put aside."""
    if summary := run_folder.read_summary(run_dir):
        (run_dir / run_folder.SUMMARY).replace(
            run_dir / f"summary-step-{summary['env_steps']}.json"
        )


def _fill_in_as_before(config: Config, earlier: Config) -> None:
    """The first start wrote down what it took from the registry and from `features.source`."""
    if config.env.max_episode_steps is None and config.env.id == earlier.env.id:
        config.env.max_episode_steps = EnvFactory(config.env).time_limit
    if _is_same_file(config.evaluation.transitions, earlier.evaluation.transitions):
        earlier.evaluation.transitions = config.evaluation.transitions
    features, before = config.features, earlier.features
    if _is_same_file(features.source, before.source):
        adopted = {
            "source": before.source,
            "kind": features.kind if features.is_learned else before.kind,
            "dim": features.dim or before.dim,
            "kwargs": before.kwargs | features.kwargs,
        }
        config.features = features.model_copy(update=adopted)


def _is_same_file(given: Path | None, before: Path | None) -> bool:
    """By name, since a new cluster unpacks the job's working folder somewhere else."""
    return bool(given and before and given.expanduser().resolve().name == before.name)
