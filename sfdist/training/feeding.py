"""A block of updates, with an account of where the learner's time went."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sfdist.agent.learner import Learner
from sfdist.agent.saved import Snapshot, write_agent
from sfdist.data.transitions import Transitions
from sfdist.storage.checkpoint import Digests, Draft
from sfdist.training.saved_run import LEARNER, write_part


@dataclass(frozen=True)
class LearnerReport:
    updates: int
    metrics: dict[str, float]
    seconds: dict[str, float]


class FedLearner:
    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._idle_since: float | None = None

    def train(
        self, fetch: Callable[[], Transitions], env_steps: int
    ) -> tuple[LearnerReport, Snapshot]:
        before, called = self._learner.updates, time.perf_counter()
        rows = fetch()
        fetched = time.perf_counter()
        metrics = self._learner.train(rows)
        trained = time.perf_counter()
        snapshot = self.snapshot(env_steps)
        published = time.perf_counter()
        seconds = {
            "idle": called - (self._idle_since or called),
            "data": fetched - called,
            "update": trained - fetched,
            "publish": published - trained,
        }
        self._idle_since = published
        return LearnerReport(self._learner.updates - before, metrics, seconds), snapshot

    def snapshot(self, env_steps: int) -> Snapshot:
        return Snapshot(self._learner.model.weights(), env_steps)

    def save(self, draft: Draft, env_steps: int) -> Digests:
        write_agent(draft, self._learner.model.spec, self.snapshot(env_steps))
        return write_part(draft, LEARNER, self._learner.state_dict())
