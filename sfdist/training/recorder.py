"""Hears of a run's progress, and logs, saves and asks for evaluations when each is due."""

import math
import time
from pathlib import Path
from typing import Any

from sfdist.agent.saved import Snapshot, save_agent
from sfdist.collector import CollectorReport
from sfdist.evaluation.scores import Evaluation
from sfdist.tracking.console import say
from sfdist.tracking.jsonl import append_line
from sfdist.tracking.tracker import Tracker
from sfdist.training.feeding import LearnerReport
from sfdist.training.labelled import save_labelled
from sfdist.training.meter import Meter
from sfdist.training.plan import Plan

_ROWS_PER_RUN = 100
_MOST_SECONDS_BETWEEN_ROWS = 10
_EVALUATIONS_PER_RUN = 8
_FEWEST_STEPS_BETWEEN_EVALUATIONS = 25_000
_SHARE_TO_FIND_A_REWARD = 0.1


class Recorder:
    def __init__(self, plan: Plan, run_dir: Path, tracker: Tracker) -> None:
        self._plan = plan
        self._config = config = plan.config
        self._run_dir = run_dir
        self._tracker = tracker
        self._meter = Meter(config.learner.batch_size)
        self._started = time.perf_counter()
        self._saved_at, self._has_warned = -math.inf, False
        self._evaluate_every = config.evaluation.every_steps or max(
            math.ceil(config.total_steps / _EVALUATIONS_PER_RUN), _FEWEST_STEPS_BETWEEN_EVALUATIONS
        )
        self._next_evaluation = self._evaluate_every

    def collected(self, report: CollectorReport) -> None:
        self._meter.collected(report)

    def learned(self, report: LearnerReport, snapshot: Snapshot) -> None:
        meter = self._meter
        meter.learned(report)
        is_last = meter.updates == self._plan.pace.total_updates
        if is_last or time.perf_counter() - self._saved_at >= self._config.checkpoint.every_s:
            save_agent(self._run_dir, self._plan.spec, snapshot)
            self._saved_at = time.perf_counter()
        if (
            is_last
            or meter.window_steps * _ROWS_PER_RUN >= self._config.total_steps
            or meter.window_seconds >= _MOST_SECONDS_BETWEEN_ROWS
        ):
            self._tracker.log(row := self._stamp() | meter.row())
            self._warn_once_of_empty_features(row)

    def claim_evaluation(self, snapshot_steps: int) -> bool:
        """Whether to evaluate a snapshot of this age. Missed turns are not made up."""
        if not self._next_evaluation <= snapshot_steps < self._config.total_steps:
            return False
        self._next_evaluation = (snapshot_steps // self._evaluate_every + 1) * self._evaluate_every
        return True

    def evaluated(self, evaluation: Evaluation) -> None:
        if evaluation.labelled is not None:
            save_labelled(self._run_dir, evaluation.labelled)
        line = {"snapshot_steps": evaluation.snapshot_steps, "tasks": evaluation.task_rows()}
        append_line(self._run_dir / "evaluations.jsonl", line)
        self._tracker.log(self._stamp() | evaluation.metrics())

    def summary(self, final: Evaluation) -> dict[str, Any]:
        counts = {"updates": self._meter.updates, "episodes": self._meter.episodes}
        return self._stamp() | counts | final.summary()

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
