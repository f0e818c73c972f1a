"""Hilbert foundation policies (Park et al. 2024): features whose distance is the time to travel."""

from typing import Any

import torch

from sfdist.agent.features.base import GoalBatch
from sfdist.data.batch import Batch
from sfdist.learning.method import Loss, Step
from sfdist.methods.features import goal_horizon
from sfdist.methods.zero_shot import SuccessorFeatures


class Hilp(SuccessorFeatures):
    may_be_captured = True

    target_states: Any

    def own_steps(self) -> list[Step]:
        self.goal_horizon = goal_horizon(self.config.gamma)
        self.target_states = self.slow_copy(self.model.features.kind.states)
        return super().own_steps()

    def features_loss(self, batch: Batch) -> Loss:
        if batch.window > 1:  # a neighbour's goal stands for one of another episode
            batch = batch.shuffled(torch.rand_like(batch.weight).argsort())
        assert batch.later_obs is not None
        rows = GoalBatch(batch.obs, batch.action, batch.next_obs, batch.terminated, batch.later_obs)
        loss = self.model.features.kind.distance_loss(rows, self.target_states)
        return loss, {"features/loss": loss}
