"""The whole run in one process, in a fixed order, so that a seed repeats it bit for bit."""

from contextlib import ExitStack, closing
from functools import cache, partial

from sfdist.agent.saved import Snapshot
from sfdist.base.errors import InputError
from sfdist.base.seeding import repeatable_torch, stream
from sfdist.config.schema import LearnerConfig
from sfdist.evaluation.judge import Findings, Judge
from sfdist.tracking.console import say
from sfdist.training.collector import Collector
from sfdist.training.pacing import Pacer
from sfdist.training.plan import Plan
from sfdist.training.recording import Recorder
from sfdist.training.resources import why_no_gpu
from sfdist.training.saved_run import COLLECTOR, write_part
from sfdist.training.saving import Saver, Stop
from sfdist.training.trainer import ReplayTrainer


class LocalRunner:
    def __init__(self, plan: Plan) -> None:
        self.device = _device(plan.config.learner)
        self._plan = plan = plan.paced_for(self.device)
        plan.require_room_for(shards=1)
        plan.footprint.require_room_to_train(plan.config.learner.batch_size, self.device)
        self._pacer = Pacer(plan.pace, plan.start.env_steps, plan.start.updates)

    def run(
        self, recorder: Recorder, saver: Saver, stop: Stop, evaluator: Judge
    ) -> tuple[Snapshot, Findings]:
        self._recorder, self._saver, self._evaluator = recorder, saver, evaluator
        plan, pacer = self._plan, self._pacer
        with repeatable_torch(plan.config.seed, plan.config.learner.threads), ExitStack() as stack:
            self._collectors = [  # one, or none on a data set
                stack.enter_context(closing(self._start_collector()))
                for _ in range(plan.pace.collectors)
            ]
            self._trainer = ReplayTrainer(plan, self.device)
            with stop:
                while not (pacer.finished or stop.is_asked):
                    if updates := pacer.grant_updates():
                        self._learn(updates, stop)
                    else:
                        self._collect()
                if pacer.steps > plan.start.env_steps or pacer.updates > plan.start.updates:
                    self._save()
            recorder.finished()
            snapshot = self._trainer.snapshot(pacer.clock)
            return snapshot, self._evaluate(snapshot, final=True)

    def _start_collector(self) -> Collector:
        saved = self._plan.saved
        collector = self._plan.collector(0, self._pacer.steps)
        if saved and saved.has(COLLECTOR):
            lost = collector.load_state_dict(saved.collector())
            if lost:
                cause = "did not repeat from their reset seed"
                if self._plan.factory.is_batched:
                    cause = "could not be saved, as they were of a batch"
                say(
                    f"Warning: {lost} episodes in progress {cause}, and began anew. "
                    "So the run differs from an undisturbed one."
                )
        return collector

    def _collect(self) -> None:
        (collector,), pacer = self._collectors, self._pacer
        if collector.weights_version < pacer.updates:
            collector.load_weights(self._trainer.snapshot(pacer.clock).weights, pacer.updates)
        rollout, report = collector.collect(pacer.grant_steps())
        self._trainer.add(rollout)
        self._pacer.steps += report.steps
        self._recorder.collected(report)

    def _learn(self, updates: int, stop: Stop) -> None:
        pacer, recorder = self._pacer, self._recorder
        report = self._trainer.train(updates)
        pacer.updates += updates
        snapshot = cache(partial(self._trainer.snapshot, pacer.clock))
        self._saver.offer_agent(pacer.clock, snapshot)
        recorder.learned(report)
        stop.consider(pacer.clock, snapshot)
        if recorder.evaluation_is_due(pacer.clock) and not stop.is_asked:
            with stop.interruptible():
                evaluation = self._evaluate(snapshot(), final=False)
            if not stop.is_asked:
                self._saver.offer_best(evaluation, snapshot)
                recorder.evaluated(evaluation)
        if self._saver.is_due and not (pacer.finished or stop.is_asked):
            self._save()

    def _save(self) -> None:
        with self._saver.saving(self._recorder.progress) as draft:
            self._trainer.save(draft, self._pacer.clock)
            for collector in self._collectors:
                write_part(draft, COLLECTOR, collector.state_dict())

    def _evaluate(self, snapshot: Snapshot, final: bool) -> Findings:
        count = self._plan.labelled_steps
        rng = stream(self._plan.config.seed, "labelled", snapshot.env_steps)
        labelled = self._trainer.replay.peek(count, rng) if count else None
        return self._evaluator.evaluate(snapshot, final, labelled)


def _device(config: LearnerConfig) -> str:
    obstacle = config.device == "cpu" or why_no_gpu()
    if obstacle and config.device == "cuda":
        raise InputError(f"learner.device: cuda was asked for, but {obstacle}")
    return "cpu" if obstacle else "cuda"
