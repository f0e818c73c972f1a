"""A learner beside its replay, as one process holds the two."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import draw_seed, seeded_globals, stream
from sfdist.data.batch import Batch
from sfdist.data.feed import Feed, Sampler
from sfdist.data.replay import Replay
from sfdist.data.transitions import Rollout
from sfdist.learning.replicas import Replicas
from sfdist.storage.checkpoint import Digests, Draft
from sfdist.training.plan import Plan
from sfdist.training.resources import has_room_for_replay
from sfdist.training.saved_run import write_learner

_ACTIVITIES = "data", "update", "publish"


@dataclass(frozen=True)
class LearnerReport:
    updates: int
    metrics: dict[str, float]
    seconds: dict[str, float]  # where the learner's time went since its last report


class Trainer:
    """Is given the rows of each block, as when shards hold the replay."""

    def __init__(self, plan: Plan, device: str, replicas: Replicas | None = None) -> None:
        self._plan, self._device, self._feed = plan, device, Feed(device)
        self._replicas = replicas or Replicas()
        self.learner = plan.learner(self._sampler(), device, self._replicas)
        self._seconds, self._reported_at = defaultdict[str, float](float), 0.0

    def train(self, updates: int, fetch: Callable[[], Batch] | None = None) -> LearnerReport:
        began = self._reported_at or time.perf_counter()
        if fetch:
            with self._timed("data"):
                self._feed.put(fetch())
        with self._timed("update"):
            metrics = self.learner.train(updates)
        self._reported_at = time.perf_counter()
        seconds = {name: self._seconds.pop(name, 0.0) for name in _ACTIVITIES}
        idle = max(self._reported_at - began - sum(seconds.values()), 0)
        return LearnerReport(updates, metrics, {"idle": idle} | seconds)

    def snapshot(self, env_steps: int) -> Snapshot:
        with self._timed("publish"):
            return self.learner.snapshot(env_steps)

    def save(self, draft: Draft, env_steps: int) -> Digests:
        return write_learner(draft, self.learner, env_steps)

    def _sampler(self) -> Sampler:
        return self._feed

    @contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[activity] += time.perf_counter() - started


class ReplayTrainer(Trainer):
    """Holds the whole replay: on its device if that has room, and else in the host's memory."""

    def add(self, rollout: Rollout) -> None:
        with self._timed("data"):
            assert isinstance(self.replay, Replay)
            self.replay.add(rollout)

    def train(self, updates: int, fetch: Callable[[], Batch] | None = None) -> LearnerReport:
        if self.replay.device == self._device:
            return super().train(updates)
        return super().train(updates, lambda: self._block(updates))

    def save(self, draft: Draft, env_steps: int) -> Digests:
        super().save(draft, env_steps)
        return self._writer.save(draft)

    def _sampler(self) -> Sampler:
        """All learners choose alike, as a GPU and a CPU would draw different rows."""
        fits = self._replicas.agree(has_room_for_replay(self._plan.shard_bytes, self._device))
        self._writer = self._plan.shard_writer(0, self._device if fits else "cpu")
        self.replay = self._writer.replay
        return self.replay if self.replay.device == self._device else self._feed

    def _block(self, updates: int) -> Batch:
        rng = stream(self._plan.config.seed, "block", self.learner.updates)
        with seeded_globals(draw_seed(rng)):
            return self.replay.sample(self._plan.block_windows(updates) * self._plan.windows.length)
