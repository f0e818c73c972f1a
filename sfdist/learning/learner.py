"""The one loop that takes each objective's gradients and steps its optimiser."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from sfdist.agent.model import Model
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import global_state, set_global_state
from sfdist.base.state import State
from sfdist.data.tensors import Batch
from sfdist.data.transitions import Transitions
from sfdist.learning.features import FeatureObjective
from sfdist.learning.objective import Block, Objective
from sfdist.learning.optimisers import Soap, load_optimiser_state, optimiser_state
from sfdist.learning.replicas import Replicas


@dataclass(frozen=True)
class LearnerReport:
    updates: int
    metrics: dict[str, float]
    seconds: dict[str, float]  # where the learner's time went


class Learner:
    def __init__(
        self, model: Model, objectives: dict[str, Objective], batch_size: int, replicas: Replicas
    ) -> None:
        """The objectives take each block in this order. Their names are those in a checkpoint."""
        self.model, self.objectives, self._batch_size = model.train(), objectives, batch_size
        self._replicas, self.updates = replicas, 0
        self._idle_since: float | None = None
        self._soaps = [o.optimiser for o in objectives.values() if isinstance(o.optimiser, Soap)]
        for soap in self._soaps:
            soap.divide_among(replicas)

    def train(self, rows: Transitions) -> dict[str, float]:
        """One update for each `batch_size` rows. Returns the mean of their metrics."""
        updates = range(self.updates, self.updates + math.ceil(len(rows) / self._batch_size))
        batch, metrics = Batch.of(rows, self.model.psi.scale.device), dict[str, float]()
        with _without_denormals():
            features, phi = self.objectives.get("features"), batch.cumulants
            if isinstance(features, FeatureObjective):
                phi = features.observe(batch, self.updates, self._replicas)
            block = Block(rows, batch, phi, updates, self._replicas)
            for objective in self.objectives.values():
                (group,), losses = objective.optimiser.param_groups, []
                for learning_rate, loss in objective.gradients(block):
                    losses.append(self._replicas.average(group["params"], loss))
                    group["lr"] = learning_rate
                    objective.optimiser.step()
                    for weight in group["params"]:  # a tenth of the time of `zero_grad`
                        weight.grad = None
                metrics |= objective.metrics(block, losses)
            self.model.remember(batch, phi)
            self._replicas.align(self.model)
            for soap in self._soaps:
                soap.align()
        self.updates = updates.stop
        return metrics

    def train_and_publish(
        self, fetch: Callable[[], Transitions], env_steps: int
    ) -> tuple[LearnerReport, Snapshot]:
        before, called = self.updates, time.perf_counter()
        rows = fetch()
        fetched = time.perf_counter()
        metrics = self.train(rows)
        trained = time.perf_counter()
        snapshot = self.snapshot(env_steps)
        published = time.perf_counter()
        spans = np.diff([self._idle_since or called, called, fetched, trained, published])
        seconds = dict(zip(("idle", "data", "update", "publish"), spans.tolist(), strict=True))
        self._idle_since = published
        return LearnerReport(self.updates - before, metrics, seconds), snapshot

    def snapshot(self, env_steps: int) -> Snapshot:
        return Snapshot(self.model.weights(), env_steps)

    def state_dict(self) -> State:
        """All but the model's weights, which are saved as the agent."""
        return {"updates": self.updates, "global_rngs": global_state()} | {
            name: objective.state_dict() | {"optimiser": optimiser_state(objective.optimiser)}
            for name, objective in self.objectives.items()
        }

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        set_global_state(state["global_rngs"])
        for name, objective in self.objectives.items():
            objective.load_state_dict(state[name], self.updates)
            load_optimiser_state(objective.optimiser, state[name]["optimiser"])


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """Adam's moments for unused weights decay into denormals, on which a CPU crawls."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
