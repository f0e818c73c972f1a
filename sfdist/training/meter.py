"""Turns the reports of collectors and learner into rows of metrics."""

import time

import numpy as np

from sfdist.collector import CollectorReport
from sfdist.training.feeding import LearnerReport
from sfdist.training.saved_run import Progress


class Meter:
    """Rates and means cover the time since the last row."""

    def __init__(self, batch_size: int, start: Progress) -> None:
        self._batch_size = batch_size
        self._since = time.perf_counter()
        self._collected: list[CollectorReport] = []
        self._staleness: list[int] = []
        self._learned: list[LearnerReport] = []
        self.saving_seconds = 0.0
        self.steps, self.updates, self.episodes = start.env_steps, start.updates, start.episodes

    @property
    def window_steps(self) -> int:
        return sum(report.steps for report in self._collected)

    @property
    def window_seconds(self) -> float:
        return time.perf_counter() - self._since

    def collected(self, report: CollectorReport) -> None:
        self._collected.append(report)
        self._staleness.append(self.updates - report.weights_version)
        self.steps += report.steps
        self.episodes += report.episodes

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
