"""Keeps what a reward-free agent needs to plan and to take routes. It changes no weight."""

import torch
from torch.nn import functional

from sfdist.agent.model import evaluating
from sfdist.data.batch import Batch
from sfdist.learning.method import Companion


class Remembering(Companion):
    def after_block(self, batch: Batch) -> dict[str, float]:
        model = self.model
        if model.counts is not None and not model.counts.is_full:
            assert batch.place is not None
            model.counts.add(batch.transitions(model.spec.env), batch.place.cpu().numpy())
        if model.spec.env.is_continuous and batch.window == 1:  # hardly two rows are then alike
            batch = batch[: 2 * model.spec.landmarks]
        with evaluating(model.psi), torch.no_grad():
            state = model.psi.next_state(batch)
        z = functional.normalize(model.goal_tasks(batch.phi), dim=1)
        model.landmarks.remember(model.summed(batch.phi), z, state, batch.terminated)
        return {}
