"""Paces the actors. Only reports and weights pass through here, never transitions."""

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
        self._idle_collectors: list[int] = []
        self._collector_versions = [0] * plan.config.collectors.count
        self._shard_sizes = [0] * plan.config.replay.shards
        self._snapshot: Any = None  # a reference to the learner's latest
        self._snapshot_steps = 0
        self._evaluator_is_idle = False

    def start(self) -> None:
        """Returns when replay, learner and one collector are ready; the rest join as they come."""
        config, parcel = self._plan.config, ray.put(Parcel(self._plan))
        shards = [self._spawn(ShardActor, num_cpus=0) for _ in self._shard_sizes]
        self._learner = self._spawn(
            LearnerActor, num_cpus=config.learner.cpus, num_gpus=int(self.device == "cuda")
        )
        self._evaluator = self._spawn(EvaluatorActor, num_cpus=0)
        expect = partial(self._calls.expect, at_least_s=_LEAST_START_S)
        for index, shard in enumerate(shards):
            expect(shard.start.remote(parcel, index), f"starting replay shard {index}")
        expect(self._learner.start.remote(parcel, self.device, shards), "starting the learner")
        # The learner is placed first, so that collectors cannot take the room it needs.
        while self._calls:
            self._calls.settle_one()
        started = self._evaluator.start.remote(parcel)
        expect(started, "starting the evaluator", self._on_evaluator_ready)
        self._collectors = []
        for index in range(config.collectors.count):
            collector = self._spawn(CollectorActor, num_cpus=config.collectors.cpus)
            self._collectors.append(collector)
            started = collector.start.remote(parcel, index, shards[self._shard_of(index)])
            expect(started, f"starting collector {index}", partial(self._on_ready, index))
        while not self._idle_collectors:
            self._calls.settle_one()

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
        most_steps = len(suite.tasks) * suite.episodes * self._plan.factory.time_limit
        allowed_s = self._plan.config.timeout_s * most_steps / _EVALUATION_STEPS_PER_TIMEOUT
        evaluation = self._evaluator.evaluate.remote(self._snapshot, final)
        self._calls.expect(evaluation, "an evaluation", then, at_least_s=allowed_s)

    def _on_ready(self, index: int, _: None) -> None:
        self._idle_collectors.append(index)

    def _on_evaluator_ready(self, _: None) -> None:
        self._evaluator_is_idle = True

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

    def _spawn(self, kind: type, **resources: float) -> Handle:
        self._actors.append(ray.remote(**resources)(kind).remote())  # type: ignore[call-overload]
        return self._actors[-1]
