"""Forward-backward representations (Touati and Ollivier 2021, Touati et al. 2023).

F(s, a, z) . B(s+) learns to be the discounted visits of policy z to s+, as a density over the
data. F is the agent's psi, and B its features. With C = E B B^T, F is the discounted sum of B C^-1.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfdist import losses
from sfdist.agent.features.reward_free import SphereFeatures
from sfdist.agent.inference import TaskFit
from sfdist.agent.towers import TowerActorModel, TowerModel
from sfdist.data.batch import Batch
from sfdist.learning.method import Loss, Step
from sfdist.methods.zero_shot import ZeroShot


class FbModel(TowerModel):
    def fit_tasks(self, phi: np.ndarray, rewards: np.ndarray) -> list[TaskFit]:
        """w = E r B(s') over the training data, for the r that least squares fits to these steps.

        That is the paper's mean over them if they are spread as the data is, and right if not.
        """
        moment = self.inverse_moment().double().inverse().numpy()
        return [replace(fit, w=fit.w @ moment) for fit in super().fit_tasks(phi, rewards)]

    def summed(self, phi: Tensor) -> Tensor:
        return phi @ self.inverse_moment()

    def goal_tasks(self, phi: Tensor) -> Tensor:
        return phi


class FbActorModel(FbModel, TowerActorModel):
    pass


class ForwardBackward(ZeroShot):
    may_be_captured = True
    models = FbModel, FbActorModel

    target_backward: Any
    inverse_moment: Tensor

    def own_steps(self) -> list[Step]:
        self.target_backward = self.slow_copy(self.model.features)
        self.register_buffer("inverse_moment", torch.eye(self.model.features.dim), False)
        return [
            Step("forward", self.fb_loss, [self.model.psi], self.learning_rate),
            Step("backward", self.fb_loss, [self.model.features], self.features_rate),
        ]

    def before_block(self, updates: range) -> None:
        super().before_block(updates)
        self.inverse_moment.copy_(self.model.features.inverse_moment())

    def targets(self, batch: Batch) -> Batch:
        return super().targets(batch).adding(target_backward=self.target_backward(batch))

    def fb_loss(self, batch: Batch) -> Loss:
        kind: SphereFeatures = self.model.features.kind
        forward, backward = self.twins(batch), self.model.features(batch)
        target = batch.extra["next_psi"] @ batch.extra["target_backward"].T
        pairs = losses.independent_pairs(batch.weight, batch.window % len(batch) or 1)
        measure = losses.measure_loss(forward @ backward.T, target, pairs, batch.weight)
        orthonormality = losses.orthonormality_loss(backward, pairs) / 2
        error = forward - batch.phi @ self.inverse_moment - batch.extra["next_psi"]
        value_loss = ((error * batch.z).sum(-1).square() * batch.weight).mean()
        loss = measure + kind.orthonormality * orthonormality
        return loss + self.config.learner.value_loss_weight * value_loss, {
            "features/loss": loss,
            "measure_loss": measure,
            "orthonormality_loss": orthonormality,
            "value_loss": value_loss,
            "mean_value": (forward.detach() * batch.z).sum(-1).mean(),
        }
