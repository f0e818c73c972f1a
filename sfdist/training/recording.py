"""Hears of a run's progress, and logs and asks for evaluations when each is due.

A run that goes back to a checkpoint logs nothing until it has passed its last row. So the history
is only ever added to, and is the same in `metrics.jsonl` and in W&B.
"""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sfdist.base.paths import Location
from sfdist.data.transitions import RolloutReport
from sfdist.evaluation.diagnosis import advice
from sfdist.evaluation.judge import Findings
from sfdist.evaluation.scores import Evaluation
from sfdist.storage import run_folder
from sfdist.storage.run_folder import append_line, whole_rows
from sfdist.tracking.console import say
from sfdist.tracking.tracker import Tracker
from sfdist.training.plan import Plan
from sfdist.training.saved_run import Progress, save_labelled
from sfdist.training.trainer import LearnerReport

_ROWS_PER_RUN = 100
_MOST_SECONDS_BETWEEN_ROWS = 10
_EVALUATIONS_PER_RUN = 8
_FEWEST_BETWEEN_EVALUATIONS = {"steps": 25_000, "updates": 2000}
_SHARE_BEFORE_ADVICE = 0.1  # of the run; the very first episodes are too aimless to judge by


class Meter:
    """Turns reports into rows of metrics. Rates and means cover the time since the last row."""

    def __init__(self, batch_size: int, start: Progress) -> None:
        self._batch_size = batch_size
        self._since = time.perf_counter()
        self._collected: list[RolloutReport] = []
        self._staleness: list[int] = []
        self._learned: list[LearnerReport] = []
        self.saving_seconds = 0.0
        self.steps, self.updates, self.episodes = start.env_steps, start.updates, start.episodes
        self.tally = start.tally

    @property
    def window_steps(self) -> int:
        return sum(report.steps for report in self._collected)

    @property
    def clock(self) -> int:
        return self.steps or self.updates

    @property
    def window_clock(self) -> int:
        return self.window_steps if self.steps else sum(each.updates for each in self._learned)

    @property
    def window_seconds(self) -> float:
        return time.perf_counter() - self._since

    def collected(self, report: RolloutReport) -> None:
        self._collected.append(report)
        self._staleness.append(self.updates - report.weights_version)
        self.steps += report.steps
        self.episodes += report.episodes
        self.tally = report.tally and report.tally.plus(self.tally)

    def learned(self, report: LearnerReport) -> None:
        self._learned.append(report)
        self.updates += report.updates

    def row(self) -> dict[str, float]:
        updates = [report.updates for report in self._learned]
        row = {
            "updates": self.updates,
            "episodes": self.episodes,
            "system/steps_per_s": self.window_steps / self.window_seconds,
            "system/updates_per_s": sum(updates) / self.window_seconds,
            "system/saving_share": self.saving_seconds / self.window_seconds,
            "system/replay_ratio": self.updates * self._batch_size / max(self.steps, 1),
        }
        if not self.steps:
            del row["system/steps_per_s"], row["system/replay_ratio"]
        if self._staleness:
            row["system/weight_staleness"] = float(np.mean(self._staleness))
        if episodes := sum(report.episodes for report in self._collected):
            if returns := [r.return_sum for r in self._collected if r.return_sum is not None]:
                row["collect/return"] = sum(returns) / episodes
            row["collect/episode_length"] = sum(r.length_sum for r in self._collected) / episodes
        if self._learned:
            for name in {name: None for report in self._learned for name in report.metrics}:
                known = [report for report in self._learned if name in report.metrics]
                values, weights = [r.metrics[name] for r in known], [r.updates for r in known]
                row[name] = float(np.average(values, weights=weights))
            total = sum(sum(report.seconds.values()) for report in self._learned)
            for name in self._learned[0].seconds:
                spent = sum(report.seconds[name] for report in self._learned)
                row[f"learner_time/{name}"] = spent / total
        self._collected, self._staleness, self._learned = [], [], []
        self._since, self.saving_seconds = time.perf_counter(), 0.0
        return row


class Recorder:
    def __init__(self, plan: Plan, run_dir: Location, tracker: Tracker) -> None:
        self._config = config = plan.config
        self._run_dir, self._tracker = run_dir, tracker
        self._evaluate_every = config.evaluation.every_steps or max(
            math.ceil(config.length / _EVALUATIONS_PER_RUN),
            _FEWEST_BETWEEN_EVALUATIONS[config.unit],
        )
        whole_rows(run_dir / "evaluations.jsonl")
        latest = {k: v for row in whole_rows(run_dir / "metrics.jsonl") for k, v in row.items()}
        self._logged = latest.get("env_steps", 0), latest.get("updates", 0)
        self._evaluated_steps = latest.get("snapshot_steps", 0)
        self._started = time.perf_counter() - latest.get("wall_s", 0)
        self._advised: set[str] = set()  # keys
        self.go_back_to(plan.start)

    @property
    def progress(self) -> Progress:
        meter = self._meter
        return Progress(meter.steps, meter.updates, meter.episodes, meter.tally)

    def go_back_to(self, progress: Progress) -> None:
        self._meter = Meter(self._config.learner.batch_size, progress)

    def collected(self, report: RolloutReport) -> None:
        self._meter.collected(report)

    def learned(self, report: LearnerReport) -> None:
        meter = self._meter
        meter.learned(report)
        is_near_the_end = meter.clock == self._config.length
        if meter.window_seconds >= _MOST_SECONDS_BETWEEN_ROWS or (
            meter.window_clock * _ROWS_PER_RUN >= self._config.length and not is_near_the_end
        ):
            self._log_training()

    def saved(self, seconds: float) -> None:
        self._meter.saving_seconds += seconds

    def finished(self) -> None:
        self._log_training()
        say("Training is done. Evaluating the final agent.")

    def evaluation_is_due(self, snapshot_steps: int) -> bool:
        """Whether to evaluate a snapshot of this age. Missed turns are not made up."""
        every = self._evaluate_every
        return (
            self._evaluated_steps // every < snapshot_steps // every
            and snapshot_steps < self._config.length
            and self._meter.clock >= (self._logged[0] or self._logged[1])
        )

    def evaluated(self, findings: Findings, pictures: Sequence[Path] = ()) -> None:
        if isinstance(findings, Evaluation):
            self._save_tasks(findings)
        self._tracker.log((stamp := self._stamp()) | findings.metrics(), pictures)
        self._logged = self._meter.steps, stamp.get("updates", self._logged[1])
        self._evaluated_steps = findings.snapshot_steps

    def summary(self, final: Findings) -> dict[str, Any]:
        counts = {"updates": self._meter.updates, "episodes": self._meter.episodes}
        found = final.summary()
        found["notes"] += [f"In training, {text}" for text in self._advice().values()]
        return self._stamp() | counts | found

    def _save_tasks(self, evaluation: Evaluation) -> None:
        if evaluation.labelled is not None:
            save_labelled(self._run_dir, evaluation.labelled)
        if (front := evaluation.optima.front) is not None:
            run_folder.write_json(self._run_dir / run_folder.FRONT, front.tolist())
        line = {"snapshot_steps": evaluation.snapshot_steps, "tasks": evaluation.task_rows()}
        append_line(self._run_dir / "evaluations.jsonl", line)

    def _log_training(self) -> None:
        row, reached = self._stamp() | self._meter.row(), (self._meter.steps, self._meter.updates)
        if reached > self._logged:
            self._tracker.log(row)
            self._logged = reached
        else:
            self._tracker.display.show(row)
        for key, text in self._advice().items():
            if key not in self._advised:
                self._advised.add(key)
                say(f"Warning: {text}")

    def _advice(self) -> dict[str, str]:
        config, tally = self._config, self._meter.tally
        if tally is None or tally.steps < _SHARE_BEFORE_ADVICE * config.total_steps:
            return {}
        return advice(tally, config)

    def _stamp(self) -> dict[str, float]:
        stamp = {"env_steps": self._meter.steps, "wall_s": time.perf_counter() - self._started}
        return stamp if self._meter.steps else stamp | {"updates": self._meter.updates}
