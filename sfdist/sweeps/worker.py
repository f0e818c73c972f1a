"""One trial, in the process that Tune gives it, and the two ways in which it is stopped."""

import contextlib
import json
import os
import secrets
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import ray
import wandb
from ray.experimental import internal_kv

from sfdist.agent.saved import Snapshot
from sfdist.base.errors import Halt, SfdistError
from sfdist.base.paths import Location
from sfdist.base.watchdog import clock
from sfdist.config.schema import Config, ModelFeaturesConfig
from sfdist.config.sweep import EarlyTerminate
from sfdist.jobs.model_features import learn_in
from sfdist.jobs.train import train_in
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.storage import run_folder
from sfdist.storage.run_folder import append_line, read_rows, whole_rows
from sfdist.storage.stores import store_at
from sfdist.storage.sweep_folder import ERROR, LOG, VALIDATION
from sfdist.sweeps.trials import Trial
from sfdist.tracking.console import say
from sfdist.training.labelled import collect_labelled
from sfdist.training.plan import Plan

_WAIT_FOR_FOLDER_S = 120  # the trial of a killed sweep outlives it a little, or its lock does
_SECONDS_BETWEEN_ASKING = 0.25
# These would give every trial one id or name, or another process's service.
_NOT_FOR_TRIALS = ("WANDB_RUN_ID", "WANDB_NAME", "WANDB_SERVICE", "WANDB_SWEEP_")


class Halving:
    """Asynchronous successive halving (ASHA), by the rule of Tune's scheduler.

    That one forgets its rungs when a sweep starts again, and kills a trial before it can save or
    close its W&B run. So the rungs are kept in the trials' folders, and each trial stops itself.
    """

    def __init__(
        self, folder: Location, rivals: Sequence[Location], min_steps: int, eta: float
    ) -> None:
        self._path, self._min_steps, self._eta = folder / VALIDATION, min_steps, eta
        self._rivals = [rival / VALIDATION for rival in rivals if rival != folder]
        self._passed = max((row["rung"] for row in whole_rows(self._path)), default=0)

    def judge(self, steps: int, measure: Callable[[], float], resumed_at: int = 0) -> None:
        """At each new rung, halt unless the measure is in the best 1/eta of those seen there.

        A rung that came to lie behind the trial is skipped: its rivals there would be younger.
        """
        rung, count = 0, 0
        while (above := round(self._min_steps * self._eta**count)) <= steps:
            rung, count = above, count + 1
        if rung <= max(self._passed, resumed_at):
            return
        self._passed, value = rung, measure()
        rows = (row for path in self._rivals for row in read_rows(path))
        seen = [row["value"] for row in rows if row["rung"] == rung]
        cutoff = float(np.quantile(seen, 1 - 1 / self._eta)) if seen else value
        row = {"rung": rung, "steps": steps, "value": value, "cutoff": cutoff}
        append_line(self._path, row | {"stopped": value < cutoff})
        if value < cutoff:
            raise Halt(f"Stopped early at step {steps:,}: {cutoff - value:.4g} short of the bar.")


def clear_early_stop(folder: Location) -> None:
    """A trial that goes on after an early stop counts as running."""
    rows = read_rows(folder / VALIDATION)
    if any(row["stopped"] for row in rows):
        lines = (json.dumps(row | {"stopped": False}) + "\n" for row in rows)
        run_folder.write_text(folder / VALIDATION, "".join(lines))


class StopRequest:
    """Passes a signal on from the sweep to its trials, which may be on any node."""

    def __init__(self) -> None:
        self._key = f"sfdist stop {secrets.token_hex(8)}".encode()

    def send(self) -> None:
        internal_kv._internal_kv_put(self._key, b"")

    def is_sent(self) -> bool:
        return internal_kv._internal_kv_exists(self._key)


@dataclass(frozen=True)
class Assignment:
    trial: Trial
    stopping: EarlyTerminate
    rivals: list[Location]
    stop_request: StopRequest
    variables: dict[str, str]  # W&B's, as the sweep was started with them

    def carry_out(self) -> None:
        """An error is left in the folder and not raised, as Tune would try the trial again."""
        folder = self.trial.folder
        if not (folder.parent / run_folder.SWEEP).exists():  # on a node that has joined since
            raise SfdistError(
                f"run_dir: {folder.parent} is not visible on {socket.gethostname()}. "
                "Give a folder that every node mounts, or s3://bucket/prefix"
            )
        if self.stop_request.is_sent():
            return
        clock.is_replaceable = True
        os.environ.update(self.variables)
        for name in [name for name in os.environ if name.startswith(_NOT_FOR_TRIALS)]:
            del os.environ[name]
        with (
            store_at(folder).log(LOG) as log,
            contextlib.redirect_stdout(log),
            contextlib.redirect_stderr(log),
        ):
            try:
                with run_folder.hold(folder, _WAIT_FOR_FOLDER_S):
                    self._run()
            except Exception as error:
                text = str(error) if isinstance(error, SfdistError) else traceback.format_exc()
                say(f"error: {text}")
                run_folder.write_text(folder / ERROR, text + "\n")
            # Ray would kill W&B's service first, and its exit hook would then print a traceback.
            with contextlib.suppress(Exception):
                wandb.teardown()

    def _run(self) -> None:
        folder, config, watcher = self.trial.folder, self.trial.config, _Watcher(self)
        if self.stopping.type == "none":
            clear_early_stop(folder)
        try:
            if isinstance(config, ModelFeaturesConfig):
                learn_in(folder, config, watcher.watch_features)
            elif isinstance(config, Config):
                group = ray.util.get_current_placement_group()
                train_in(folder, config, watcher.watch_training, group)
        except Halt as halt:
            say(str(halt))
            write_report(Study.of_folder(folder))


class _Watcher:
    def __init__(self, assignment: Assignment) -> None:
        self._stop_request, self._asked_at = assignment.stop_request, 0.0
        stopping, self._halving = assignment.stopping, None
        if stopping.type == "asha" and stopping.min_steps:
            folder = assignment.trial.folder
            self._halving = Halving(folder, assignment.rivals, stopping.min_steps, stopping.eta)

    def watch_training(self, plan: Plan, env_steps: int, fetch: Callable[[], Snapshot]) -> None:
        self._stop_if_asked()
        if self._halving and env_steps < plan.config.length:
            measure = partial(_validation_return, plan, fetch)
            self._halving.judge(env_steps, measure, resumed_at=plan.start.clock)

    def watch_features(self, updates: int, loss: float) -> None:
        self._stop_if_asked()
        if self._halving:
            self._halving.judge(updates, lambda: -loss)

    def _stop_if_asked(self) -> None:
        if time.monotonic() - self._asked_at >= _SECONDS_BETWEEN_ASKING:
            self._asked_at = time.monotonic()
            if self._stop_request.is_sent():
                raise Halt("Stopped, as the sweep was.")


def _validation_return(plan: Plan, fetch: Callable[[], Snapshot]) -> float:
    from sfdist.rllib.evaluator import RLlibEvaluator  # RLlib takes seconds to import

    suite, snapshot, labelled = plan.suite.for_validation(plan.config), fetch(), None
    if count := suite.labelled_steps:
        labelled = collect_labelled(plan.config, plan.spec, plan.factory, snapshot, count)
    with contextlib.closing(RLlibEvaluator(plan.spec, plan.factory, suite)) as evaluator:
        evaluator.choices = [plan.spec.candidates]
        return evaluator.evaluate(snapshot, True, labelled).metrics()["eval/return"]
