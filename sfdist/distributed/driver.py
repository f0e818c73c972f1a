"""Paces the actors. Only reports and weights pass through here, never transitions."""

import math
from functools import partial
from typing import Any

import ray

from sfdist.agent.saved import Snapshot
from sfdist.collector import CollectorReport
from sfdist.distributed import cluster
from sfdist.distributed.actors import (
    CollectorActor,
    EvaluatorActor,
    Handle,
    LearnerActor,
    Parcel,
    ShardActor,
)
from sfdist.distributed.calls import Calls
from sfdist.distributed.reservation import Reservation
from sfdist.evaluation.scores import Evaluation
from sfdist.training.feeding import LearnerReport
from sfdist.training.pacing import Pacer
from sfdist.training.plan import Plan
from sfdist.training.recorder import Recorder

_LEAST_START_S = 300
_EVALUATION_STEPS_PER_TIMEOUT = 10_000  # a longer evaluation gets more time in proportion


class Driver:
    def __init__(self, plan: Plan) -> None:
        nodes = cluster.possible_nodes()
        cluster.check_fit(plan.config, nodes)
        self.device = cluster.learner_device(plan.config, nodes)
        self._plan = plan
        self._pacer = Pacer(plan.pace)
        self._calls = Calls(plan.config.timeout_s)
        self._actors: list[Handle] = []
        self._reservation: Reservation | None = None
        self._collectors: list[Handle] = []
        self._idle_collectors: list[int] = []
        self._collector_versions = [0] * plan.config.collectors.count
        self._shard_sizes = [0] * plan.config.replay.shards
        self._snapshot: Any = None  # a reference to the learner's latest
        self._snapshot_steps = 0
        self._evaluator_is_idle = True

    def start(self) -> None:
        """Returns when all is ready but the later collectors, which join as they find room."""
        config, parcel = self._plan.config, ray.put(Parcel(self._plan))
        expect = partial(self._calls.expect, at_least_s=_LEAST_START_S)
        learner_needs = {"CPU": config.learner.cpus, "GPU": int(self.device == "cuda")}
        collector_needs = {"CPU": config.collectors.cpus}
        self._reservation = Reservation([learner_needs, collector_needs])
        self._reservation.wait(max(config.timeout_s, _LEAST_START_S))

        shards = [self._spawn(ShardActor, num_cpus=0) for _ in self._shard_sizes]
        for index, shard in enumerate(shards):
            expect(shard.start.remote(parcel, index), f"starting replay shard {index}")
        self._learner = self._spawn(LearnerActor, **self._reservation.options(0))
        expect(self._learner.start.remote(parcel, self.device, shards), "starting the learner")
        self._evaluator = self._spawn(EvaluatorActor, num_cpus=0)
        expect(self._evaluator.start.remote(parcel, shards), "starting the evaluator")
        self._add_collector(parcel, shards, _LEAST_START_S, **self._reservation.options(1))
        while self._calls:
            self._calls.settle_one()
        for _ in range(1, config.collectors.count):  # nothing waits for these
            self._add_collector(parcel, shards, math.inf, num_cpus=config.collectors.cpus)

    def run(self, recorder: Recorder) -> tuple[Snapshot, Evaluation]:
        self._recorder = recorder
        while not self._pacer.finished:
            self._hand_out_work()
            self._calls.settle_one()
        while not self._evaluator_is_idle:
            self._calls.settle_one()
        final: list[Evaluation] = []
        self._evaluate(final.append, final=True)
        while not final:
            self._calls.settle_one()
        return self._fetch_snapshot(), final[0]

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        if self._reservation:
            self._reservation.release()

    def _add_collector(
        self, parcel: Any, shards: list[Handle], start_s: float, **options: Any
    ) -> None:
        index = len(self._collectors)
        self._collectors.append(collector := self._spawn(CollectorActor, **options))
        started = collector.start.remote(parcel, index, shards[self._shard_of(index)])
        then = partial(self._on_ready, index)
        self._calls.expect(started, f"starting collector {index}", then, at_least_s=start_s)

    def _hand_out_work(self) -> None:
        pacer = self._pacer
        while updates := pacer.grant_updates():
            report, snapshot = self._learner.train.remote(updates, pacer.steps, self._shard_sizes)
            then = partial(self._on_learned, snapshot, pacer.steps)
            self._calls.expect(report, "a block of the learner's updates", then)
        while self._idle_collectors and (steps := pacer.grant_steps()):
            index = self._idle_collectors.pop(0)
            news = self._snapshot if self._collector_versions[index] < pacer.updates else None
            self._collector_versions[index] = pacer.updates
            report = self._collectors[index].collect.remote(steps, pacer.updates, news)
            then = partial(self._on_collected, index)
            self._calls.expect(report, f"a rollout of collector {index}", then)
        if self._evaluator_is_idle and self._recorder.claim_evaluation(self._snapshot_steps):
            self._evaluate(self._on_evaluated, final=False)

    def _evaluate(self, then: Any, final: bool) -> None:
        self._evaluator_is_idle = False
        suite = self._plan.suite
        most_steps = len(suite.labels) * suite.episodes * self._plan.factory.time_limit
        allowed_s = self._plan.config.timeout_s * most_steps / _EVALUATION_STEPS_PER_TIMEOUT
        evaluation = self._evaluator.evaluate.remote(self._snapshot, final, self._shard_sizes)
        self._calls.expect(evaluation, "an evaluation", then, at_least_s=allowed_s)

    def _on_ready(self, index: int, _: None) -> None:
        self._idle_collectors.append(index)

    def _on_collected(self, index: int, report: CollectorReport) -> None:
        self._idle_collectors.append(index)
        self._pacer.steps += report.steps
        shard = self._shard_of(index)
        self._shard_sizes[shard] = min(
            self._shard_sizes[shard] + report.steps, self._plan.shard_capacity
        )
        self._recorder.collected(report)

    def _on_learned(self, snapshot: Any, env_steps: int, report: LearnerReport) -> None:
        self._pacer.updates += report.updates
        self._snapshot, self._snapshot_steps = snapshot, env_steps
        self._recorder.learned(report, self._fetch_snapshot())

    def _on_evaluated(self, evaluation: Evaluation) -> None:
        self._evaluator_is_idle = True
        self._recorder.evaluated(evaluation)

    def _fetch_snapshot(self) -> Snapshot:
        return ray.get(self._snapshot, timeout=self._plan.config.timeout_s)

    def _shard_of(self, collector: int) -> int:
        return collector % len(self._shard_sizes)

    def _spawn(self, kind: type, **options: Any) -> Handle:
        self._actors.append(ray.remote(kind).options(**options).remote())
        return self._actors[-1]
