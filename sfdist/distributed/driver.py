"""Paces the actors, and restarts them all from a checkpoint if a learner or a shard is lost.

Only reports and weights pass through here, never transitions.
"""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from ray.util.placement_group import PlacementGroup

from sfdist.agent.saved import Snapshot
from sfdist.base.errors import Fault
from sfdist.base.paths import Location
from sfdist.data.transitions import RolloutReport
from sfdist.distributed import cluster
from sfdist.distributed.actors import ShardActor
from sfdist.distributed.calls import Calls, FaultLog, Timeouts
from sfdist.distributed.learners import LearnerGroup
from sfdist.distributed.pools import ActorPool, CollectorPool, RemoteEvaluator
from sfdist.evaluation.judge import Findings
from sfdist.learning.learner import LearnerReport
from sfdist.training.plan import Plan
from sfdist.training.recording import Recorder
from sfdist.training.saved_run import SavedRun
from sfdist.training.saving import Saver, Stop

_SHARE_OF_NODE_FOR_SHARDS = 0.5


class Driver:
    """One set of actors. Raises a Fault when a learner or a shard is lost."""

    def __init__(self, pool: ActorPool, device: str, group: PlacementGroup | None) -> None:
        config = pool.plan.config
        self._pool, self._plan, self._device = pool, pool.plan, device
        self.pacer, self._calls = pool.pacer, pool.calls
        reserved_collectors = config.collector_count if group else min(config.collector_count, 1)
        self._reservation = cluster.Reservation(
            cluster.needs_of(config, device, reserved_collectors), group
        )
        self._shard_sizes = [0] * config.replay.shards
        self._saved = self.pacer.steps, self.pacer.updates

    def start(self, run_dir: Location) -> None:
        """Returns when learning can begin. The evaluator and later collectors join when ready."""
        pool = self._pool
        self._reservation.wait(pool.timeouts.start_s)
        # Only now are the nodes there that an autoscaler had to add.
        cluster.require_visible(run_dir, pool.timeouts)
        cluster.require_room_for_shards(len(self._shard_sizes), self._plan.shard_bytes)
        self._start_shards()
        self._learners = LearnerGroup(pool, self._reservation, self._device)
        self._snapshot = self._learners.snapshot()  # the latest
        self._snapshot_steps = 0
        self._collectors = CollectorPool(pool, self._reservation)
        if collectors := self._plan.config.collector_count:
            self._collectors.add(0)
        self._calls.settle_all()
        self._evaluator = RemoteEvaluator(pool)  # the slowest to start, and not needed yet
        for index in range(1, collectors):
            self._collectors.add(index)

    def run(self, recorder: Recorder, saver: Saver, stop: Stop) -> tuple[Snapshot, Findings]:
        self._recorder, self._saver, self._stop = recorder, saver, stop
        with stop:
            while not (self.pacer.finished or stop.is_asked):
                if saver.is_due and self.pacer.updates:
                    self._save()
                self._hand_out_work()
                self._calls.settle_one()
            self._save()
        recorder.finished()
        snapshot = self._fetch(self._learners.snapshot())
        final: list[Findings] = []
        while not final:
            if self._evaluator.is_idle:
                self._evaluator.evaluate(snapshot, True, self._shard_sizes, final.append)
            self._calls.settle_one()
        return snapshot, final[0]

    def close(self) -> None:
        self._pool.close()
        self._reservation.release()

    def _start_shards(self) -> None:
        """Beside the first learner if they fit there, since batches are most of the traffic."""
        pool, count = self._pool, len(self._shard_sizes)
        room = _SHARE_OF_NODE_FOR_SHARDS * self._reservation.node_memory(0)
        for index in range(count):
            fits = (index + 1) * self._plan.shard_bytes <= room
            place = self._reservation.strategy(0) if fits else "SPREAD"
            pool.shards.append(
                shard := pool.spawn(ShardActor, num_cpus=0, scheduling_strategy=place)
            )
            started, what = shard.start.remote(pool.pickled_plan, index), f"starting shard {index}"
            then = partial(self._shard_sizes.__setitem__, index)
            self._calls.expect(started, what, pool.timeouts.start_s, then)

    def _hand_out_work(self) -> None:
        pacer = self.pacer
        while updates := pacer.grant_updates():
            self._learners.train(updates, self._shard_sizes, partial(self._on_learned, pacer.clock))
        self._collectors.hand_out_work(self._snapshot, self._on_collected)
        if self._evaluator.is_idle and self._recorder.evaluation_is_due(self._snapshot_steps):
            evaluated = self._recorder.evaluated
            self._evaluator.evaluate(self._snapshot, False, self._shard_sizes, evaluated)

    def _save(self) -> None:
        """An actor takes calls in order, so the learner saves after all that it was granted."""
        progress = replace(self._recorder.progress, updates=self.pacer.updates_granted)
        if (progress.env_steps, progress.updates) == self._saved:
            return
        started, saves = time.monotonic(), Calls(self._pool.timeouts)
        with self._saver.saving(progress) as draft:
            self._learners.save(draft, progress.clock, saves)
            for index, shard in enumerate(self._pool.shards):
                what = f"saving shard {index}"
                saves.expect(shard.save.remote(draft), what, "save", draft.digests.update)
            while saves:
                self._calls.raise_if_failed()  # the first learner may be waiting for another
                saves.settle_one()
        self._saved = progress.env_steps, progress.updates
        self._calls.excuse(time.monotonic() - started)

    def _on_collected(self, shard: int, report: RolloutReport) -> None:
        self.pacer.steps += report.steps
        size = self._shard_sizes[shard] + report.steps
        self._shard_sizes[shard] = min(size, self._plan.shard_capacity)
        self._recorder.collected(report)

    def _on_learned(self, env_steps: int, snapshot: Any, report: LearnerReport) -> None:
        self.pacer.updates += report.updates
        self._snapshot, self._snapshot_steps = snapshot, env_steps
        self._saver.offer_agent(env_steps, partial(self._fetch, snapshot))
        self._recorder.learned(report)
        self._stop.consider(env_steps, partial(self._fetch, snapshot))

    def _fetch(self, snapshot: Any) -> Snapshot:
        fetched: list[Snapshot] = []
        calls = Calls(self._pool.timeouts)
        calls.expect(snapshot, "fetching the weights", self._pool.timeouts.start_s, fetched.append)
        calls.settle_all()
        return fetched[0]


class Supervisor:
    """One restored part would not match the others, so all go back to the checkpoint together."""

    def __init__(self, plan: Plan, run_dir: Location, group: PlacementGroup | None = None) -> None:
        cluster.require_fit(plan.config, resumes=plan.saved is not None)
        self.device = cluster.learner_device(plan.config)
        self._plan, self._run_dir, self._group = plan, run_dir, group
        self._timeouts = Timeouts(plan.config.timeout_s)
        self._timeouts.foresee("rollout", plan.step_s * plan.pace.rollout_steps)
        self._faults = FaultLog(plan.config.length)
        self._driver = self._new_driver()

    def start(self) -> None:
        self._driver.start(self._run_dir)

    def run(self, recorder: Recorder, saver: Saver, stop: Stop) -> tuple[Snapshot, Findings]:
        is_started = True
        while True:
            try:
                if not is_started:
                    self.start()
                return self._driver.run(recorder, saver, stop)
            except Fault as fault:
                self.close()
                self._plan = replace(self._plan, saved=SavedRun.latest(self._run_dir))
                remedy = f"Going back to step {self._plan.start.clock:,}."
                self._faults.record(
                    "the learner or replay", fault, self._driver.pacer.clock, remedy
                )
                recorder.go_back_to(self._plan.start)
                self._driver, is_started = self._new_driver(), False

    def close(self) -> None:
        self._driver.close()

    def _new_driver(self) -> Driver:
        return Driver(ActorPool(self._plan, self._timeouts, self._faults), self.device, self._group)
