"""Has Tune place and run trials. Their folders hold all that a later start needs, so Tune's own
state, which is pickle and cannot take new trials, is thrown away."""

import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from typing import Any
from unittest import mock

import ray
from pyarrow.fs import LocalFileSystem
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback

from sfdist.base.errors import InputError, SfdistError
from sfdist.base.signals import HeldSignals
from sfdist.config.schema import Config, RunConfig
from sfdist.distributed import cluster
from sfdist.distributed.actors import Pickled
from sfdist.distributed.autoscaler import has_autoscaler
from sfdist.distributed.calls import Timeouts
from sfdist.distributed.cluster import needs_of
from sfdist.storage import run_folder
from sfdist.storage.sweep_folder import ERROR, Status, cause_of_failure, status_of
from sfdist.sweeps.trials import in_trial
from sfdist.sweeps.worker import Assignment
from sfdist.tracking.console import say

_RETRIES = 3  # of a trial whose process or node was lost
_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # its banner points to Tune's own folder, even when told to be quiet
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "86400",
}


def reservations(assignments: Sequence[Assignment]) -> list[tune.PlacementGroupFactory]:
    """Refuses a trial that could never be placed."""
    found = []
    for trial in (assignment.trial for assignment in assignments):
        try:
            found.append(tune.PlacementGroupFactory(_bundles(trial.config)))
        except InputError as error:
            raise in_trial(trial.folder.name, error) from None
    return found


def _bundles(config: RunConfig) -> list[dict[str, float]]:
    if not isinstance(config, Config):
        return [{"CPU": 1} if cluster.has_cpus() else {"memory": 1}]
    cluster.require_fit(config)
    needs = needs_of(config, cluster.learner_device(config), config.collector_count)
    # The first is for the trial's own process, which on Ray only drives.
    return [{}, *needs] if config.collectors.count else needs


def run_trials(
    assignments: Sequence[Assignment],
    reserved: Sequence[tune.PlacementGroupFactory],
    most_at_once: int | None,
    signals: HeldSignals,
) -> None:
    def trainable(choice: dict[str, int], pickled: list[Any]) -> None:
        ray.get(pickled[choice["index"]]).load().carry_out()

    pickled = [ray.put(Pickled(assignment)) for assignment in assignments]
    progress, storage = _Progress(assignments), tempfile.mkdtemp(prefix="sfdist-tune-")
    tuner = tune.Tuner(
        tune.with_resources(
            tune.with_parameters(trainable, pickled=pickled),
            lambda choice: reserved[choice["index"]],
        ),
        param_space={"index": tune.grid_search(range(len(assignments)))},
        tune_config=tune.TuneConfig(max_concurrent_trials=most_at_once),
        run_config=tune.RunConfig(
            storage_path=storage,
            storage_filesystem=LocalFileSystem(),
            failure_config=tune.FailureConfig(max_failures=_RETRIES),
            stop=_StopOnceSaved(progress, signals),
            callbacks=[progress],
            verbose=0,
        ),
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # `progress` reports each failure
    try:
        with mock.patch.dict(os.environ, _VARIABLES):
            tuner.fit()
    finally:
        shutil.rmtree(storage, ignore_errors=True)
    if progress.is_stuck:
        raise SfdistError(
            f"timeout_s: the cluster has had no room for a trial in {progress.patience_s:g} s. One "
            "may ask for more than the autoscaler can add; or raise the key to queue for longer"
        )


class _Progress(TrialProgressCallback):
    """Of this class, so that Tune adds no reporter of its own."""

    def __init__(self, assignments: Sequence[Assignment]) -> None:
        self.assignments, self._ended = assignments, 0
        self.running: set[int] = set()
        self._idle_since, self.is_stuck = time.monotonic(), False
        timeouts = (Timeouts(getattr(a.trial.config, "timeout_s", None)) for a in assignments)
        # A fixed cluster has room for every trial, once other work is done.
        self.patience_s = max(t.start_s for t in timeouts) if has_autoscaler() else math.inf

    def on_step_end(self, *_: Any, **info: Any) -> None:
        if self.running:
            self._idle_since = time.monotonic()
        self.is_stuck = time.monotonic() - self._idle_since > self.patience_s

    def __reduce__(self) -> Any:
        """Tune pickles its callbacks to disk, and an assignment may hold W&B's key."""
        return tune.Callback, ()

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.running.add(trial.config["index"])
        say(f"Started {self.assignments[trial.config['index']].trial.folder.name}")

    def on_trial_result(self, *_: Any, **info: Any) -> None:
        pass

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.running.discard(trial.config["index"])
        name = self.assignments[trial.config["index"]].trial.folder.name
        say(f"Warning: {name} lost its process, and will go on from its last checkpoint.")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        folder = self.assignments[trial.config["index"]].trial.folder
        cause = str(trial.get_error()).strip().rpartition("\n")[2]
        run_folder.write_text(
            folder / ERROR, f"Its process was lost {_RETRIES + 1} times: {cause}\n"
        )
        self.on_trial_complete(iteration, trials, trial)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.running.discard(trial.config["index"])
        self._ended += 1
        ended = self.assignments[trial.config["index"]].trial
        status = status_of(ended.folder, ended.total_steps)
        cause = f": {cause_of_failure(ended.folder)}" if status is Status.FAILED else ""
        say(f"[{self._ended}/{len(self.assignments)}] {ended.folder.name} {status}{cause}")


class _StopOnceSaved(tune.Stopper):
    """After a signal, waits for the trials that were running. Later ones return at once."""

    def __init__(self, progress: _Progress, signals: HeldSignals) -> None:
        self._progress, self._signals = progress, signals
        self._awaited: set[int] | None = None

    def __reduce__(self) -> Any:
        return tune.Stopper, ()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if not self._signals.is_asked:
            return self._progress.is_stuck
        if self._awaited is None:
            self._awaited = set(self._progress.running)
        return self._awaited.isdisjoint(self._progress.running)
