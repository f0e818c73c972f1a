"""Hears of a run's progress, and logs and asks for evaluations when each is due.

A run that goes back to a checkpoint logs nothing until it has passed its last row. So the history
is only ever added to, and is the same in `metrics.jsonl` and in W&B.
"""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sfdist import run_folder
from sfdist.collector import CollectorReport
from sfdist.evaluation.scores import Evaluation
from sfdist.tracking.console import say
from sfdist.tracking.jsonl import append_line, whole_rows
from sfdist.tracking.tracker import Tracker
from sfdist.training.feeding import LearnerReport
from sfdist.training.labelled import save_labelled
from sfdist.training.meter import Meter
from sfdist.training.plan import Plan
from sfdist.training.saved_run import Progress

_ROWS_PER_RUN = 100
_MOST_SECONDS_BETWEEN_ROWS = 10
_EVALUATIONS_PER_RUN = 8
_FEWEST_STEPS_BETWEEN_EVALUATIONS = 25_000
_SHARE_TO_FIND_A_REWARD = 0.1


class Recorder:
    def __init__(self, plan: Plan, run_dir: Path, tracker: Tracker) -> None:
        self._config = config = plan.config
        self._run_dir, self._tracker = run_dir, tracker
        self._evaluate_every = config.evaluation.every_steps or max(
            math.ceil(config.total_steps / _EVALUATIONS_PER_RUN), _FEWEST_STEPS_BETWEEN_EVALUATIONS
        )
        whole_rows(run_dir / "evaluations.jsonl")
        latest = {k: v for row in whole_rows(run_dir / "metrics.jsonl") for k, v in row.items()}
        self._logged = latest.get("env_steps", 0), latest.get("updates", 0)
        self._evaluated_steps = latest.get("snapshot_steps", 0)
        self._started = time.perf_counter() - latest.get("wall_s", 0)
        self._has_warned = False
        self.go_back_to(plan.start)

    @property
    def progress(self) -> Progress:
        return Progress(self._meter.steps, self._meter.updates, self._meter.episodes)

    def go_back_to(self, progress: Progress) -> None:
        self._meter = Meter(self._config.learner.batch_size, progress)

    def collected(self, report: CollectorReport) -> None:
        self._meter.collected(report)

    def learned(self, report: LearnerReport) -> None:
        meter = self._meter
        meter.learned(report)
        is_near_the_end = meter.steps == self._config.total_steps
        if meter.window_seconds >= _MOST_SECONDS_BETWEEN_ROWS or (
            meter.window_steps * _ROWS_PER_RUN >= self._config.total_steps and not is_near_the_end
        ):
            self._log_training()

    def saved(self, seconds: float) -> None:
        self._meter.saving_seconds += seconds

    def finished(self) -> None:
        self._log_training()

    def evaluation_is_due(self, snapshot_steps: int) -> bool:
        """Whether to evaluate a snapshot of this age. Missed turns are not made up."""
        every = self._evaluate_every
        return (
            self._evaluated_steps // every < snapshot_steps // every
            and snapshot_steps < self._config.total_steps
            and self._meter.steps >= self._logged[0]
        )

    def evaluated(self, evaluation: Evaluation, pictures: Sequence[Path] = ()) -> None:
        if evaluation.labelled is not None:
            save_labelled(self._run_dir, evaluation.labelled)
        if evaluation.front is not None:
            run_folder.write_json(self._run_dir / run_folder.FRONT, evaluation.front.tolist())
        line = {"snapshot_steps": evaluation.snapshot_steps, "tasks": evaluation.task_rows()}
        append_line(self._run_dir / "evaluations.jsonl", line)
        self._tracker.log(self._stamp() | evaluation.metrics(), pictures)
        self._logged = self._meter.steps, self._logged[1]
        self._evaluated_steps = evaluation.snapshot_steps

    def summary(self, final: Evaluation) -> dict[str, Any]:
        counts = {"updates": self._meter.updates, "episodes": self._meter.episodes}
        return self._stamp() | counts | final.summary()

    def _log_training(self) -> None:
        row, reached = self._stamp() | self._meter.row(), (self._meter.steps, self._meter.updates)
        if reached > self._logged:
            self._tracker.log(row)
            self._logged = reached
        else:
            self._tracker.show(row)
        self._warn_once_of_empty_features(row)

    def _warn_once_of_empty_features(self, row: dict[str, float]) -> None:
        is_late = row["env_steps"] >= _SHARE_TO_FIND_A_REWARD * self._config.total_steps
        if row.get("features/rank") == 0 and is_late and not self._has_warned:
            self._has_warned = True
            say(
                "Warning: phi is still zero, as no training step has been rewarded. "
                "features.kind=laplacian and hilp need no reward."
            )

    def _stamp(self) -> dict[str, float]:
        return {"env_steps": self._meter.steps, "wall_s": time.perf_counter() - self._started}
