"""Ray actors around the collector, replay, learner and evaluator.

Each builds its part in `start`, not in its constructor, where a failure would reach the driver as
a dead actor and be printed twice.
"""

import contextlib
import faulthandler
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import ray
import torch
from ray import cloudpickle

from sfdist.agent.saved import Snapshot
from sfdist.base.errors import InputError
from sfdist.base.seeding import stream
from sfdist.data.transitions import Rollout, RolloutReport, Source, Transitions
from sfdist.evaluation.scores import Evaluation
from sfdist.learning.learner import LearnerReport
from sfdist.storage.checkpoint import Digests, Draft
from sfdist.training.plan import Plan
from sfdist.training.saved_run import shard_part, write_learner, write_part

Content = TypeVar("Content")
Handle = Any  # of a Ray actor

_LOOKS_PER_LIMIT = 10
_STANDARD_ERROR = 2


class Pickled(Generic[Content]):
    """An object that may hold users' code, with the import path and folder that it needs."""

    def __init__(self, content: Content) -> None:
        self._import_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        self._folder = Path.cwd()
        self._content = cloudpickle.dumps(content)

    def load(self) -> Content:
        sys.path[:0] = [entry for entry in self._import_path if entry not in sys.path]
        with contextlib.suppress(OSError):  # another node may have no such folder
            os.chdir(self._folder)
        torch.set_num_threads(1)
        return cloudpickle.loads(self._content)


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
        self._collector: Source = pickled_plan.load().collector(index, after_steps)
        self._shard = shard

    def collect(self, steps: int, version: int, snapshot: Snapshot | None) -> RolloutReport:
        """Returns once the shard holds the steps, so no queue can grow between the two."""
        if snapshot is not None:
            self._collector.load_weights(snapshot.weights, version)
        rollout, report = self._collector.collect(steps)
        ray.get(self._shard.add.remote(rollout))
        return report


class LearnerActor:
    def start(self, pickled_plan: Pickled[Plan], device: str, shards: list[Handle]) -> None:
        plan = pickled_plan.load()
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                "learner.device: the cluster has a GPU, but torch cannot use it; "
                "install a CUDA build of torch or set learner.device=cpu"
            )
        torch.set_num_threads(plan.config.learner.threads)
        self._learner = plan.learner(device)
        self._shards = shards
        self._failure: Exception | None = None
        self._batch_size = plan.config.learner.batch_size
        self._trace_steps = plan.trace_steps
        block_rows = plan.pace.block_updates * self._batch_size
        self._block_traces = math.ceil(block_rows / self._trace_steps)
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
            order = self._rng.permutation(self._block_traces)
            mixed = (order[:, None] * self._trace_steps + np.arange(self._trace_steps)).ravel()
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
        shares = _shares(self._block_traces, self._shards, shard_sizes, self._rng)
        return [shard.sample.remote(count * self._trace_steps) for shard, count in shares]


class EvaluatorActor:
    def start(self, pickled_plan: Pickled[Plan], shards: list[Handle]) -> None:
        os.nice(10)  # it reserves no CPU, so it yields to the learner
        from sfdist.rllib.evaluator import RLlibEvaluator  # the other actors are spared RLlib

        plan = pickled_plan.load()
        self._evaluator = RLlibEvaluator(plan.spec, plan.factory, plan.suite)
        self._shards, self._labelled_steps = shards, plan.suite.labelled_steps
        self._rng = stream(plan.config.seed, "labelled")

    def evaluate(
        self, snapshot: Snapshot, final: bool, shard_sizes: list[int], step_limit_s: float
    ) -> Evaluation:
        shares = _shares(self._labelled_steps, self._shards, shard_sizes, self._rng)
        parts = ray.get([shard.peek.remote(n, self._rng.spawn(1)[0]) for shard, n in shares])
        labelled = None
        if parts:
            labelled = Transitions.concatenate(parts)[self._rng.permutation(self._labelled_steps)]
        with watchdog(self._evaluator.steps_played, step_limit_s):
            return self._evaluator.evaluate(snapshot, final, labelled)


def _shares(
    rows: int, shards: list[Handle], sizes: list[int], rng: np.random.Generator
) -> list[tuple[Handle, int]]:
    """How many rows to draw from which shards, for a draw that is uniform over all of them."""
    counts = rng.multinomial(rows, np.divide(sizes, sum(sizes))).tolist()
    return [(shard, count) for shard, count in zip(shards, counts, strict=True) if count]


@contextmanager
def watchdog(progress: Callable[[], int | None], limit_s: float) -> Iterator[None]:
    """Ends the process, and prints where it hung, if `progress` stands still and is not None.

    faulthandler's timer needs no interpreter lock, so it fires during a hang in C code too.
    """
    done = threading.Event()

    def rewind_while_it_moves() -> None:
        seen = None
        while not done.wait(limit_s / _LOOKS_PER_LIMIT):
            before, seen = seen, progress()
            if seen is None or seen != before:
                rewind()

    def rewind() -> None:
        faulthandler.dump_traceback_later(limit_s, exit=True, file=_STANDARD_ERROR)

    thread = threading.Thread(target=rewind_while_it_moves, daemon=True)
    rewind()
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        faulthandler.cancel_dump_traceback_later()
