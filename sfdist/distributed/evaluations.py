"""The evaluator actor, which is replaced when it fails."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sfdist.distributed.actors import EvaluatorActor
from sfdist.distributed.crew import Crew
from sfdist.distributed.faults import Fault
from sfdist.evaluation.scores import Evaluation

_WHO = "the evaluator"
_STEPS_PER_TIMEOUT = 10_000  # a longer evaluation gets more time in proportion


class RemoteEvaluator:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._add()

    def evaluate(
        self, snapshot: Any, final: bool, shard_sizes: list[int], then: Callable[[Evaluation], None]
    ) -> None:
        """If it fails, `then` is not called, and a new evaluator becomes idle.

        The actor ends itself when one step takes as long as a whole rollout may. The limit here is
        for one that cannot even do that.
        """
        plan, patience, self.is_idle = self._crew.plan, self._crew.patience, False
        most_steps = len(plan.suite.labels) * plan.suite.episodes * plan.factory.time_limit
        self._crew.calls.expect(
            self._actor.evaluate.remote(
                snapshot, final, shard_sizes, patience.allowed_s("rollout")
            ),
            "an evaluation",
            patience.start_s * max(most_steps / _STEPS_PER_TIMEOUT, 1),
            partial(self._on_evaluated, then),
            self._on_fault,
        )

    def _add(self) -> None:
        crew, self.is_idle = self._crew, False
        self._actor = crew.spawn(EvaluatorActor, num_cpus=0)
        crew.start_when_placed(self._actor, _WHO, (crew.shards,), self._on_ready, self._on_fault)

    def _on_ready(self, _: object) -> None:
        self.is_idle = True

    def _on_evaluated(self, then: Callable[[Evaluation], None], evaluation: Evaluation) -> None:
        self.is_idle = True
        then(evaluation)

    def _on_fault(self, fault: Fault) -> None:
        self._crew.dismiss(self._actor, _WHO, fault)
        self._add()
