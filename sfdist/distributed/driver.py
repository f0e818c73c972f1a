"""Paces the actors, and restarts them all from a checkpoint if a learner or a shard is lost.

Only reports and weights pass through here, never transitions.
"""

import time
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ray.util.placement_group import PlacementGroup

from sfdist.agent.saved import Snapshot
from sfdist.base.errors import Fault
from sfdist.base.paths import Location
from sfdist.data.transitions import RolloutReport
from sfdist.distributed import cluster
from sfdist.distributed.actors import Handle, RolloutKey
from sfdist.distributed.calls import Calls, FaultLog, Timeouts
from sfdist.distributed.learners import LearnerGroup
from sfdist.distributed.pools import ActorPool, CollectorPool, RemoteEvaluator
from sfdist.distributed.replays import InLearners, Replays, Shards, fits_in_learners
from sfdist.distributed.sizing import Costs, RolloutCost
from sfdist.evaluation.judge import Findings
from sfdist.tracking.console import say
from sfdist.training.plan import Plan
from sfdist.training.recording import Recorder
from sfdist.training.saved_run import SavedRun
from sfdist.training.saving import Saver, Stop
from sfdist.training.trainer import LearnerReport

_LONG_EVALUATION_S = 10  # a helper takes some seconds to begin


class _Published(NamedTuple):
    weights: Any  # the ref of a snapshot
    env_steps: int
    updates: int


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
        self._saved = self.pacer.steps, self.pacer.updates
        self._costs, self._sizes = Costs(pool.plan.step_s), pool.plan.rollout_sizes
        # A sweep's trial keeps to what it has reserved, as the other CPUs are its siblings'.
        self._may_grow = config.collectors.count == "auto" and not (group or config.data.path)

    def start(self, run_dir: Location) -> None:
        """Returns when learning can begin. The evaluator and later collectors join when ready."""
        pool = self._pool
        self._reservation.wait(pool.timeouts.start_s)
        # Only now are the nodes there that an autoscaler had to add.
        cluster.require_visible(run_dir, pool.timeouts)
        shards = (
            None if fits_in_learners(pool, self._reservation) else Shards(pool, self._reservation)
        )
        self._learners = LearnerGroup(pool, self._reservation, self._device, shards is None)
        self._replays: Replays = shards or InLearners(self._learners.actors)
        self._published = _Published(self._learners.snapshot(), 0, self.pacer.updates)
        self._collectors = CollectorPool(pool, self._reservation, self._replays.receivers)
        if collectors := self._plan.config.collector_count:
            self._collectors.add(0)
        self._calls.settle_all()
        # The evaluator is the slowest to start, and is not needed yet.
        self._evaluator = RemoteEvaluator(pool, self._replays.holders)
        for index in range(1, collectors):
            self._collectors.add(index)
        self._size_rollouts()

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
                sizes, helpers = self._replays.sizes, self._helpers()
                self._evaluator.evaluate(snapshot, True, sizes, final.append, helpers)
            self._calls.settle_one()
        return snapshot, final[0]

    def close(self) -> None:
        self._pool.close()
        self._reservation.release()

    def _hand_out_work(self) -> None:
        pacer, (weights, env_steps, version) = self.pacer, self._published
        if self._evaluator.is_idle and self._recorder.evaluation_is_due(env_steps):
            evaluated = partial(self._on_evaluated, weights)
            self._evaluator.evaluate(weights, False, self._replays.sizes, evaluated)
        while updates := pacer.grant_updates():
            learned = partial(self._on_learned, pacer.clock)
            self._learners.train(updates, self._replays.block(updates), self._has_reader(), learned)
        self._collectors.hand_out_work(weights, version, self._on_collected)

    def _size_rollouts(self) -> None:
        if collectors := len(self._collectors):
            self.pacer.pace = self._sizes.pace(self.pacer.pace, collectors, self._costs.step_s)

    def _add_collectors(self) -> None:
        """For `collectors.count=auto`, once."""
        costs, present, pace = self._costs, len(self._collectors), self.pacer.pace
        needed = max(costs.collectors_needed(pace.total_updates / pace.total_steps), present)
        room = costs.room(present, self._plan.config.collectors.cpus, cluster.free_cpus())
        say(
            f"Using {min(needed, room):,} collector(s). A step takes {1000 * costs.step_s:.3g} ms "
            f"and an update {1000 * costs.update_s:.3g} ms, so the learner can use {needed:,}, "
            f"and the cluster has room for {room:,}."
        )
        for index in range(present, min(needed, room)):
            self._collectors.add(index)
        self._may_grow = False
        self._size_rollouts()

    def _helpers(self) -> list[Handle]:
        """The collectors, if the final evaluation may be long enough to gain from them."""
        if not (idle := self._collectors.idle):
            return []
        suite = self._plan.suite
        steps = len(suite.labels) * suite.episodes * self._plan.factory.time_limit
        return idle if steps * self._costs.step_s > _LONG_EVALUATION_S else []

    def _has_reader(self) -> bool:
        """Whether anyone will read the weights after the block that has just been granted."""
        clock = self.pacer.clock
        is_collecting = self.pacer.steps < self._plan.pace.total_steps
        is_kept = self._saver.wants_agent(clock)
        is_evaluated = self._evaluator.is_idle and self._recorder.evaluation_is_due(clock)
        return is_collecting or is_kept or is_evaluated

    def _save(self) -> None:
        """An actor takes calls in order, so the learner saves after all that it was granted."""
        progress = replace(self._recorder.progress, updates=self.pacer.updates_granted)
        if (progress.env_steps, progress.updates) == self._saved:
            return
        started, saves = time.monotonic(), Calls(self._pool.timeouts)
        with self._saver.saving(progress) as draft:
            self._replays.save(draft, saves)
            self._learners.save(draft, progress.clock, saves)
            while saves:
                self._calls.raise_if_failed()  # the first learner may be waiting for another
                saves.settle_one()
        self._saved = progress.env_steps, progress.updates
        self._calls.excuse(time.monotonic() - started)

    def _on_collected(self, key: RolloutKey, report: RolloutReport, cost: RolloutCost) -> None:
        self.pacer.steps += report.steps
        has_policy = self._plan.schedule.has_policy(report.weights_version)
        self._costs.collected(cost, report.steps, has_policy)
        self._size_rollouts()
        if self._may_grow and self._costs.are_known:
            self._add_collectors()
        self._replays.collected(key, report.steps)
        self._recorder.collected(report)

    def _on_learned(self, env_steps: int, weights: Any, report: LearnerReport) -> None:
        self.pacer.updates += report.updates
        if self.pacer.updates - report.updates >= self._plan.schedule.warmup_updates:
            self._costs.learned(report)
        if weights is not None:
            self._published = _Published(weights, env_steps, self.pacer.updates)

        def fetch() -> Snapshot:
            return self._fetch(self._learners.snapshot() if weights is None else weights)

        self._saver.offer_agent(env_steps, fetch)
        self._recorder.learned(report)
        self._stop.consider(env_steps, fetch)

    def _on_evaluated(self, weights: Any, findings: Findings) -> None:
        self._saver.offer_best(findings, partial(self._fetch, weights))
        self._recorder.evaluated(findings)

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
        self._plan, self._run_dir, self._group = plan.paced_for(self.device), run_dir, group
        self._timeouts = Timeouts(plan.config.timeout_s)
        self._timeouts.foresee("rollout", plan.step_s * plan.config.collectors.envs)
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
