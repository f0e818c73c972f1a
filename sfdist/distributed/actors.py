"""Ray actors around the collector, replay, learner and evaluator.

Each builds its part in `start`, not in its constructor, where a failure would reach the driver as
a dead actor and be printed twice.
"""

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import ray
import torch
from ray import cloudpickle

from sfdist.agent.saved import Snapshot
from sfdist.base import callables
from sfdist.base.seeding import stream
from sfdist.base.watchdog import clock, watchdog
from sfdist.data.transitions import Rollout, RolloutReport, Transitions
from sfdist.evaluation.judge import Findings
from sfdist.learning.learner import LearnerReport
from sfdist.storage.checkpoint import Digests, Draft
from sfdist.training.plan import Plan
from sfdist.training.saved_run import shard_part, write_learner, write_part

Content = TypeVar("Content")
Handle = Any  # of a Ray actor


class Pickled(Generic[Content]):
    """An object that may hold users' code, with the import path and folder that it needs."""

    def __init__(self, content: Content) -> None:
        self._import_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        self._folder = Path.cwd()
        alone, local = cloudpickle.dumps(content), callables.local_ones()
        named = {path: each for path, each in local.items() if path.encode() in alone}
        self._content = cloudpickle.dumps((content, named))

    def load(self) -> Content:
        sys.path[:0] = [entry for entry in self._import_path if entry not in sys.path]
        with contextlib.suppress(OSError):  # another node may have no such folder
            os.chdir(self._folder)
        torch.set_num_threads(1)
        content, given = cloudpickle.loads(self._content)
        callables.given.update(given)
        return content


class ShardActor:
    def start(self, pickled_plan: Pickled[Plan], index: int) -> int:
        """Returns how many steps came from a checkpoint."""
        self._replay, self._index = pickled_plan.load().shard(index), index
        return len(self._replay)

    def save(self, draft: Draft) -> Digests:
        return write_part(draft, shard_part(self._index), self._replay.state_dict())

    def add(self, rollout: Rollout) -> None:
        self._replay.add(rollout)

    def sample(self, count: int) -> Transitions:
        return self._replay.sample(count)

    def peek(self, count: int, rng: np.random.Generator) -> Transitions:
        return self._replay.peek(count, rng)


class CollectorActor:
    def start(
        self, pickled_plan: Pickled[Plan], index: int, after_steps: int, shard: Handle
    ) -> None:
        plan = _watched(pickled_plan.load())
        self._collector = plan.collector(index, after_steps)
        self._shard, self._timeout_s = shard, plan.config.timeout_s

    def collect(self, steps: int, version: int, snapshot: Snapshot | None) -> RolloutReport:
        """Returns once the shard holds the steps, so no queue can grow between the two."""
        if snapshot is not None:
            self._collector.load_weights(snapshot.weights, version)
        with watchdog(self._timeout_s):
            rollout, report = self._collector.collect(steps)
        ray.get(self._shard.add.remote(rollout))
        return report


class LearnerActor:
    def start(self, pickled_plan: Pickled[Plan], device: str, shards: list[Handle]) -> None:
        plan = pickled_plan.load()
        torch.set_num_threads(plan.config.learner.threads)
        self._learner = plan.learner(device)
        self._shards = shards
        self._failure: Exception | None = None
        self._batch_size = plan.config.learner.batch_size
        self._unit = plan.method.sampler().unit
        block_rows = plan.pace.block_updates * self._batch_size
        self._block_units = math.ceil(block_rows / self._unit)
        self._rng = stream(plan.config.seed, "shard mix", plan.start.updates)
        self._prefetched: list[ray.ObjectRef[Transitions]] = []

    @ray.method(num_returns=2)
    def train(
        self, updates: int, env_steps: int, shard_sizes: list[int]
    ) -> tuple[LearnerReport, Snapshot]:
        def fetch() -> Transitions:
            ready = self._prefetched or self._request_block(shard_sizes)
            self._prefetched = self._request_block(shard_sizes)
            parts = ray.get(ready)
            if len(parts) == 1:
                return parts[0][: updates * self._batch_size]
            order = self._rng.permutation(self._block_units)
            mixed = (order[:, None] * self._unit + np.arange(self._unit)).ravel()
            return Transitions.concatenate(parts)[mixed[: updates * self._batch_size]]

        try:
            return self._learner.train_and_publish(fetch, env_steps)
        except Exception as error:
            self._failure = error
            raise

    def snapshot(self, env_steps: int) -> Snapshot:
        return self._learner.snapshot(env_steps)

    def save(self, draft: Draft, env_steps: int) -> Digests:
        if self._failure:  # the driver has yet to hear of it, and the weights may be NaN
            raise self._failure
        return write_learner(draft, self._learner, env_steps)

    def _request_block(self, shard_sizes: list[int]) -> "list[ray.ObjectRef[Transitions]]":
        shares = _shares(self._block_units, self._shards, shard_sizes, self._rng)
        return [shard.sample.remote(count * self._unit) for shard, count in shares]


class EvaluatorActor:
    def start(self, pickled_plan: Pickled[Plan], shards: list[Handle]) -> None:
        os.nice(10)  # it reserves no CPU, so it yields to the learner
        plan = _watched(pickled_plan.load())
        self._timeout_s = plan.config.timeout_s
        with watchdog(self._timeout_s):  # it takes a few steps, to see if episodes are random
            self._evaluator = plan.judge()
        self._shards, self._labelled_steps = shards, plan.labelled_steps
        self._rng = stream(plan.config.seed, "labelled")

    def evaluate(self, snapshot: Snapshot, final: bool, shard_sizes: list[int]) -> Findings:
        shares = _shares(self._labelled_steps, self._shards, shard_sizes, self._rng)
        parts = ray.get([shard.peek.remote(n, self._rng.spawn(1)[0]) for shard, n in shares])
        labelled = None
        if parts:
            labelled = Transitions.concatenate(parts)[self._rng.permutation(self._labelled_steps)]
        with watchdog(self._timeout_s):
            return self._evaluator.evaluate(snapshot, final, labelled)


def _watched(plan: Plan) -> Plan:
    clock.is_replaceable, clock.slowest_step_s = True, plan.step_s
    return plan


def _shares(
    rows: int, shards: list[Handle], sizes: list[int], rng: np.random.Generator
) -> list[tuple[Handle, int]]:
    """How many rows to draw from which shards, for a draw that is uniform over all of them."""
    counts = rng.multinomial(rows, np.divide(sizes, sum(sizes))).tolist()
    return [(shard, count) for shard, count in zip(shards, counts, strict=True) if count]
