"""Ray actors around the collector, replay and evaluator.

Each builds its part in `start`, not in its constructor, where a failure would reach the driver as
a dead actor and be printed twice.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import ray
import torch
from ray import cloudpickle
from ray.exceptions import RayError

from sfdist.agent.saved import Snapshot
from sfdist.base import callables
from sfdist.base.s3_client import Access
from sfdist.base.seeding import seeded_globals, stream
from sfdist.base.watchdog import clock, watchdog
from sfdist.data.batch import Batch
from sfdist.data.replay import Replay
from sfdist.data.transitions import Rollout, RolloutReport, Transitions
from sfdist.distributed.sizing import RolloutCost
from sfdist.evaluation.evaluator import Evaluator
from sfdist.evaluation.judge import Findings
from sfdist.evaluation.player import Outcome, Share
from sfdist.storage.checkpoint import Digests, Draft
from sfdist.training.plan import Plan

Content = TypeVar("Content")
Handle = Any  # of a Ray actor


class RolloutKey(NamedTuple):
    collector: int
    number: int  # among all of the driver's


class Pickled(Generic[Content]):
    """An object that may hold users' code, with the import path, folder and S3 access it needs."""

    def __init__(self, content: Content) -> None:
        self._import_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        self._folder, self._access = Path.cwd(), Access()
        alone, local = cloudpickle.dumps(content), callables.local_ones()
        named = {path: each for path, each in local.items() if path.encode() in alone}
        self._content = cloudpickle.dumps((content, named))

    def load(self) -> Content:
        sys.path[:0] = [entry for entry in self._import_path if entry not in sys.path]
        with contextlib.suppress(OSError):  # another node may have no such folder
            os.chdir(self._folder)
        torch.set_num_threads(1)
        self._access.adopt()
        content, given = cloudpickle.loads(self._content)
        callables.given.update(given)
        return content


class ShardActor:
    def start(self, pickled_plan: Pickled[Plan], index: int) -> int:
        """Returns how many steps came from a checkpoint."""
        self._writer = pickled_plan.load().shard_writer(index)
        self._replay = self._writer.replay
        return len(self._replay)

    def save(self, draft: Draft) -> Digests:
        return self._writer.save(draft)

    def receive(self, key: RolloutKey, rollout: Rollout) -> None:
        assert isinstance(self._replay, Replay)
        self._replay.add(rollout)

    def answer(self) -> None:
        """Shows that it can receive."""

    def sample(self, rows: int, seed: int) -> Batch:
        """With arrays for its tensors, which Ray sends without a copy."""
        with seeded_globals(seed):
            return self._replay.sample(rows).map(torch.Tensor.numpy)

    def peek(self, count: int, rng: np.random.Generator) -> Transitions:
        return self._replay.peek(count, rng)


class CollectorActor:
    def start(
        self, pickled_plan: Pickled[Plan], index: int, after_steps: int, receivers: list[Handle]
    ) -> None:
        self._plan = plan = _watched(pickled_plan.load())
        self._collector = plan.collector(index, after_steps)
        self._receivers, self._timeout_s = receivers, plan.config.timeout_s

    def collect(
        self, key: RolloutKey, steps: int, version: int, snapshot: Snapshot | None
    ) -> tuple[RolloutReport, RolloutCost]:
        """Returns once its receivers hold the steps, so no queue can grow between them."""
        if snapshot is not None:
            self._collector.load_weights(snapshot.weights, version)
        began, cpu_began = time.perf_counter(), time.process_time()
        with watchdog(self._timeout_s):
            rollout, report = self._collector.collect(steps)
        cost = RolloutCost(time.perf_counter() - began, time.process_time() - cpu_began)
        ray.get([each.receive.remote(key, rollout) for each in self._receivers])
        return report, cost

    def play(self, share: Share) -> list[Outcome]:
        """Once it has collected its last, its CPU serves the final evaluation."""
        self._collector.close()
        with watchdog(self._timeout_s), contextlib.closing(self._plan.player()) as player:
            return player.play_for_another(share)


class EvaluatorActor:
    def start(self, pickled_plan: Pickled[Plan], shards: list[Handle]) -> None:
        os.nice(10)  # it reserves no CPU, so it yields to the learner
        plan = _watched(pickled_plan.load())
        self._timeout_s = plan.config.timeout_s
        with watchdog(self._timeout_s):  # it takes a few steps, to see if episodes are random
            self._evaluator = plan.judge()
        self._shards, self._labelled_steps = shards, plan.labelled_steps
        self._rng = stream(plan.config.seed, "labelled")

    def evaluate(
        self, snapshot: Snapshot, final: bool, shard_sizes: list[int], helpers: Sequence[Handle]
    ) -> Findings:
        if isinstance(self._evaluator, Evaluator):
            self._evaluator.helpers = [partial(_ask, each) for each in helpers]
        shares = shares_of(self._labelled_steps, self._shards, shard_sizes, self._rng)
        parts = ray.get([shard.peek.remote(n, self._rng.spawn(1)[0]) for shard, n in shares])
        labelled = None
        if parts:
            labelled = Transitions.concatenate(parts)[self._rng.permutation(self._labelled_steps)]
        with watchdog(self._timeout_s):
            return self._evaluator.evaluate(snapshot, final, labelled)


def _ask(collector: Handle, share: Share) -> Callable[[], list[Outcome] | None]:
    played = collector.play.remote(share)

    def wait() -> list[Outcome] | None:
        """After any failure the evaluator plays the share itself, and meets what is to be met."""
        with contextlib.suppress(RayError):
            return ray.get(played)
        return None

    return wait


def _watched(plan: Plan) -> Plan:
    clock.is_replaceable, clock.slowest_step_s = True, plan.step_s
    return plan


def shares_of(
    rows: int, shards: list[Handle], sizes: list[int], rng: np.random.Generator
) -> list[tuple[Handle, int]]:
    """How many rows to draw from which shards, for a draw that is uniform over all of them."""
    counts = rng.multinomial(rows, np.divide(sizes, sum(sizes))).tolist()
    return [(shard, count) for shard, count in zip(shards, counts, strict=True) if count]
