"""The whole run in one process, in a fixed order, so that a seed repeats it bit for bit."""

import contextlib
from functools import partial

import torch

from sfdist.agent.saved import Snapshot
from sfdist.config.schema import LearnerConfig
from sfdist.errors import InputError
from sfdist.evaluation.scores import Evaluation, Evaluator
from sfdist.seeding import repeatable_torch, stream
from sfdist.training.feeding import FedLearner
from sfdist.training.pacing import Pacer
from sfdist.training.plan import Plan
from sfdist.training.recorder import Recorder


class LocalRunner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.device = _device(plan.config.learner)
        self._replay = plan.shard(0)

    def run(self, recorder: Recorder, evaluator: Evaluator) -> tuple[Snapshot, Evaluation]:
        plan, pacer = self._plan, Pacer(self._plan.pace)
        batch_size = plan.config.learner.batch_size
        with (
            repeatable_torch(plan.config.seed, plan.config.learner.threads),
            contextlib.closing(plan.collector(0)) as collector,
        ):
            learner = FedLearner(plan.learner(self.device))
            while not pacer.finished:
                rollout, collected = collector.collect(pacer.grant_steps())
                self._replay.add(rollout)
                pacer.steps += collected.steps
                recorder.collected(collected)
                while updates := pacer.grant_updates():
                    fetch = partial(self._replay.sample, updates * batch_size)
                    learned, snapshot = learner.train(fetch, pacer.steps)
                    pacer.updates += updates
                    collector.load_weights(snapshot.weights, pacer.updates)
                    recorder.learned(learned, snapshot)
                    if recorder.claim_evaluation(snapshot.env_steps):
                        recorder.evaluated(self._evaluate(evaluator, snapshot, final=False))
            return snapshot, self._evaluate(evaluator, snapshot, final=True)

    def _evaluate(self, evaluator: Evaluator, snapshot: Snapshot, final: bool) -> Evaluation:
        count = self._plan.suite.labelled_steps
        rng = stream(self._plan.config.seed, "labelled", snapshot.env_steps)
        return evaluator.evaluate(snapshot, final, self._replay.peek(count, rng) if count else None)


def _device(config: LearnerConfig) -> str:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise InputError("learner.device: cuda was asked for, but torch finds no GPU here")
    return "cuda" if config.device != "cpu" and torch.cuda.is_available() else "cpu"
