"""Judges an agent with no environment, by its errors on episodes that it never learned from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfdist.agent.inference import fit_tasks
from sfdist.agent.model import ModelSpec, build_model
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import repeatable_torch
from sfdist.data.batch import Batch
from sfdist.data.transitions import Transitions
from sfdist.evaluation.judge import Judge
from sfdist.losses import td_losses, value_direction

_NOTE = (
    "With no environment there is no return, and small errors do not prove a good policy. "
    "To play test tasks, run sfdist evaluate on this folder with an env.id."
)


@dataclass(frozen=True)
class HeldOutErrors:
    snapshot_steps: int
    errors: dict[str, float]

    def metrics(self) -> dict[str, float]:
        named = {f"held_out/{name}": value for name, value in self.errors.items()}
        return {"snapshot_steps": self.snapshot_steps} | named

    def summary(self) -> dict[str, Any]:
        return self.metrics() | {"tasks": [], "notes": [_NOTE], "warnings": []}


class HeldOutJudge(Judge):
    def __init__(self, spec: ModelSpec, batches: list[Batch]) -> None:
        self._model, self._batches = build_model(spec), batches

    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> HeldOutErrors:
        self._model.load_weights(snapshot.weights)
        with repeatable_torch(seed=0, threads=1), torch.no_grad():
            each = [self._errors(batch) for batch in self._batches]
            errors = {name: float(np.mean([e[name] for e in each])) for name in each[0]}
            return HeldOutErrors(snapshot.env_steps, errors | self._explained())

    def close(self) -> None:
        pass

    def _errors(self, batch: Batch) -> dict[str, Tensor]:
        """The one-step TD errors of the training tasks' own policies."""
        model, rows = self._model, torch.arange(len(batch.action))
        tasks, memory, scale = model.training_candidates(), model.psi.memory, model.psi.scale
        z, seen = tasks[rows % len(tasks)], memory.before(batch)
        psi = model.psi_of_action(seen, z, batch.action)
        following = model.choose(memory.after(batch), z, "task").psi
        target = (
            model.summed(model.features(batch))
            + model.spec.discount * ~batch.terminated[:, None] * following
        )
        error = (psi - target) / scale * batch.weight.sqrt()[:, None]
        vector_loss, value_loss = td_losses(error, value_direction(z, scale))
        return {
            "vector_loss": vector_loss,
            "value_loss": value_loss,
            "mean_value": (psi * z).sum(1).mean(),
            "supported": model.support.allows(model.psi.encode(seen), batch.action).float().mean(),
        }

    def _explained(self) -> dict[str, float]:
        """The mean share of the data's own rewards that learned features account for."""
        cumulants = torch.cat([batch.cumulants for batch in self._batches]).numpy()
        rewards = cumulants[:, cumulants.any(0)]
        if not (self._model.spec.features.is_learned and rewards.size):
            return {}
        phi = torch.cat([self._model.features(batch) for batch in self._batches]).numpy()
        fits = fit_tasks(phi, rewards, is_learned=True)
        return {"explained": float(np.mean([fit.explained for fit in fits]))}
