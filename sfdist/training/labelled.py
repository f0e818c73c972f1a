"""The steps from which `sfdist evaluate` infers each `w`."""

import contextlib
import zipfile
from pathlib import Path

import numpy as np

from sfdist.agent.model import ModelSpec
from sfdist.agent.saved import Snapshot
from sfdist.base.errors import InputError
from sfdist.base.seeding import repeatable_torch, stream
from sfdist.config.schema import Config
from sfdist.data.transitions import Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.training.methods import METHODS

_FILE = "labelled_steps.npz"
_STEPS_PER_KEPT = 10  # neighbouring steps are too alike to cover an environment


def save_labelled(run_dir: Path, rows: Transitions) -> None:
    partial = run_dir / f".{_FILE}"
    np.savez_compressed(partial, **vars(rows))
    partial.replace(run_dir / _FILE)


def read_labelled(run_dir: Path, count: int) -> Transitions | None:
    """Those of the run's final evaluation, if it has had one with at least so many."""
    if not (path := run_dir / _FILE).exists():
        return None
    try:
        with np.load(path) as arrays:
            rows = Transitions(**arrays)
    except (zipfile.BadZipFile, ValueError, TypeError, EOFError) as error:
        raise InputError(f"{path}: is damaged ({error}); delete it to collect afresh") from None
    return rows[:count] if len(rows) >= count else None


def collect_labelled(
    config: Config, spec: ModelSpec, factory: EnvFactory, snapshot: Snapshot, count: int
) -> Transitions:
    """Fresh ones, played as a collector would play them."""
    rng, kept = stream(config.seed, "labelled"), []
    method = METHODS[spec.baseline](config, {})
    collector = method.build_collector(spec, factory, index=0, warmup_updates=0, rng=rng)
    collector.load_weights(snapshot.weights, version=1)
    with repeatable_torch(config.seed, threads=1), contextlib.closing(collector):
        for start in range(0, count, config.collectors.envs):
            wanted = min(config.collectors.envs, count - start)
            rows = collector.collect(wanted * _STEPS_PER_KEPT)[0].transitions
            kept.append(rows[rng.choice(len(rows), wanted, replace=False)])
    return Transitions.concatenate(kept)
