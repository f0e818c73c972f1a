"""Fits the model of a data set's own policy by maximum likelihood, beside the run's method."""

import torch

from sfdist.agent.model import Model
from sfdist.data.batch import Batch
from sfdist.learning.method import Companion, Loss, Run, Step

_RATE, _WEIGHT_DECAY = 3e-3, 0.05


class SupportLearning(Companion):
    """It reads psi's encoder, but sends no gradient there."""

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        step = Step(
            "support", self.loss, [model.support], self.scaled_rate(_RATE), every=2, start=0
        )
        step.weight_decay, step.optimiser = _WEIGHT_DECAY, "soap"
        self.steps = [step]

    def loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            state = self.model.psi.state(batch)
        return self.model.support.loss(state, batch)
