"""TD-JEPA (arXiv 2510.00739): two encoders that predict each other's discounted sums.

The state encoder f is that of psi and the actor, and the task encoder is the agent's phi. psi
predicts the sum of phi from f, and a second pair of twins the sum of f from phi.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from sfdist import losses
from sfdist.agent.towers import TowerActorModel, TowerModel
from sfdist.config.values import Count
from sfdist.data.batch import Batch
from sfdist.data.transitions import EnvSpec
from sfdist.learning.method import Loss, Step
from sfdist.methods.zero_shot import ZeroShot
from sfdist.nets import build_encoder
from sfdist.nets.towers import sphere_head


class JepaModel(TowerModel):
    def build_encoder(self, env: EnvSpec) -> tuple[nn.Module, int]:
        network, dim = self.spec.network, self.spec.settings["state_dim"]
        head = sphere_head(network.hidden[0], dim)
        return nn.Sequential(build_encoder(env.observations, network), head), dim


class JepaActorModel(JepaModel, TowerActorModel):
    pass


class TdJepa(ZeroShot):
    @dataclass(frozen=True)
    class Settings(ZeroShot.Settings):
        state_dim: Count = 64

    may_be_captured = True
    models = JepaModel, JepaActorModel

    predictor: Any  # of the state encoder's sum
    target_predictor: Any
    target_features: Any

    def own_steps(self) -> list[Step]:
        model = self.model
        self.predictor = model.build_towers(model.psi.width, (nn.Identity(), model.features.dim))
        self.target_predictor = self.slow_copy(self.predictor)
        self.target_features = self.slow_copy(model.features)
        return [
            Step("psi", self.jepa_loss, [model.psi.twins, self.predictor], self.learning_rate),
            Step("states", self.jepa_loss, [model.psi.encoder], self.features_rate),
            Step("features", self.jepa_loss, [model.features], self.features_rate),
        ]

    def targets(self, batch: Batch) -> Batch:
        batch, next_phi = super().targets(batch), self.target_features(batch)
        next_sum = self.target_predictor.of_twins(next_phi, batch.z, batch.extra["next_action"])
        return batch.adding(
            phi_sum=next_phi + batch.extra["next_psi"],
            state_sum=self.target_psi.next_state(batch)
            + batch.extra["discount"] * next_sum.mean(0),
        )

    def jepa_loss(self, batch: Batch) -> Loss:
        model, z, weight = self.model, batch.z, batch.weight.sqrt()[:, None]
        state, phi = model.psi.state(batch), model.features(replace(batch, next_obs=batch.obs))
        psi = model.psi.of_twins(state, z, batch.action)
        vector_loss, value_loss = losses.td_losses((psi - batch.extra["phi_sum"]) * weight, z)
        state_error = self.predictor.of_twins(phi, z, batch.action) - batch.extra["state_sum"]
        prediction = phi.shape[1] * vector_loss + _mean_square_length(state_error * weight)
        pairs = losses.independent_pairs(batch.weight, batch.window % len(batch) or 1)
        orthonormality = sum(losses.orthonormality_loss(each, pairs) for each in (state, phi)) / 2
        loss = prediction + model.features.kind.orthonormality * orthonormality
        return loss + self.config.learner.value_loss_weight * value_loss, {
            "features/loss": loss,
            "vector_loss": vector_loss,
            "value_loss": value_loss,
            "orthonormality_loss": torch.as_tensor(orthonormality),
            "mean_value": (psi.detach() * z).sum(-1).mean(),
        }


def _mean_square_length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1).mean()
