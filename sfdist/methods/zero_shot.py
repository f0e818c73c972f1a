"""What the methods of zero-shot RL share (Touati et al. 2023): the z, the targets and the actor.

The papers' z has length sqrt(d). The agent's has length one, so the networks scale it.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sfdist import losses
from sfdist.agent.continuous import ActorModel
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.towers import TowerActorModel, TowerModel
from sfdist.config.schema import Config, NonNegative, Probability
from sfdist.config.values import Count, Natural, Positive
from sfdist.data.batch import Batch
from sfdist.data.transitions import EnvSpec
from sfdist.learning.method import Loss, Method, Run, Step
from sfdist.learning.schedules import ConstantRate, FallingRate
from sfdist.learning.tasks import random_rewards
from sfdist.nets.towers import lengthened

_DEFAULTS = {  # sizes and rates that suit a CPU
    "network.hidden": [256, 256],
    "learner.optimiser": "adam",
    "learner.batch_size": 256,
    "learner.learning_rate": 1e-3,
    "learner.target_rate": 0.03,
    "learner.value_loss_weight": 5.0,
    "features.learning_rate": 5e-4,
    "features.warmup_steps": 0,
}
_FOR_PLANS = {"features.dim": 128}  # a plan is only as good as the features' fit of the reward
_SCHEDULES = {"falling": FallingRate, "constant": ConstantRate}
_MOMENT_ROWS, _MOMENT_SHARE = 16_384, 0.2  # the features' second moment is of the latest rows
_REWARDS = 128  # random ones for a batch; one for each row would cost a sixth of an update


class ZeroShot(Method):
    """A subclass gives the steps that train psi and the features."""

    @dataclass(frozen=True)
    class Settings:
        reward_share: Probability = 0.0  # of the z, which are of a random reward
        goal_share: Probability = 0.5  # of the others, which are of a state; the rest lie anywhere
        action_noise: NonNegative = 0.2
        noise_clip: NonNegative = 0.3
        pessimism: Probability = 0.25  # of a target, from the twins' mean to the lower one
        actor_every: Count = 2  # updates
        updates_per_batch: Count = 4  # whose targets come from one pass
        schedule: Literal["falling", "constant"] = "falling"  # of every learning rate
        output_scale: Positive = 5.0  # psi's last layer is multiplied by it
        waves: Natural = 32  # pairs of Fourier features, beside an observation of a few floats

    trains_features = True
    compares_rows = True
    models: ClassVar[tuple[type[Model], type[Model]]] = TowerModel, TowerActorModel

    target_psi: Any

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.updates_per_batch = self.settings.updates_per_batch
        self.target_psi = self.slow_copy(model.psi)
        self.steps = self.own_steps()
        if isinstance(model, ActorModel):
            rate, every = self.learning_rate, self.settings.actor_every
            self.steps.append(Step("actor", self.actor_loss, [model.actor], rate, every))
        for step in self.steps:
            step.schedule = _SCHEDULES[self.settings.schedule]

    def own_steps(self) -> list[Step]:
        raise NotImplementedError

    @classmethod
    def defaults(cls, config: Config, env: EnvSpec) -> dict[str, Any]:
        found = _DEFAULTS | ({"data.support": 0.0} if config.data.path else {})
        is_flat = all(len(leaf.shape) <= 1 for leaf in env.observations.leaves)
        if env.is_continuous and is_flat and not config.data.path:  # it pays by what is played
            found["method.kwargs.reward_share"] = 0.7
        return found if env.is_continuous else found | _FOR_PLANS

    @classmethod
    def model_class(cls, spec: ModelSpec) -> type[Model]:
        return cls.models[spec.env.is_continuous]

    def before_block(self, updates: range) -> None:
        self.rows_seen = updates.stop * self.config.learner.batch_size

    def draw_z(self, batch: Batch) -> Tensor:
        others = batch.phi[torch.rand_like(batch.weight).argsort()]
        z = self._mixed(others, self.z_tasks(len(batch)), self.settings.goal_share)
        if share := self.settings.reward_share:
            sums = random_rewards(batch.next_obs, _REWARDS) @ batch.phi
            return self._mixed(_cycled(sums, len(batch)), z, share)
        return z

    def prepare(self, batch: Batch) -> Batch:
        batch, recent = super().prepare(batch), self.model.recent_z
        recent.copy_(_cycled(batch.z, len(recent)))
        return batch

    def candidates(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        recent = self.model.recent_z.numpy()
        return rng.choice(recent, tasks.shape[:2]) if recent.any() else tasks

    def goal_z(self, phi: Tensor) -> Tensor:
        return phi

    def targets(self, batch: Batch) -> Batch:
        """`next_psi` is the discount times the target's psi at the policy's next action."""
        model, z, state = self.model, batch.z, self.target_psi.next_state(batch)
        if isinstance(model, ActorModel):
            action = self._noisy_action(state, z)
        else:
            psi, mask = self.target_psi.decode(state, z[:, None]), batch.next_mask
            action = model.policy.greedy(psi, z, model.support.narrow(state, mask)).action
        twins = self.target_psi.of_twins(state, z, action)
        discount = self.gamma * ~batch.terminated[:, None]
        next_psi = discount * losses.pessimistic(twins, z, self.settings.pessimism)
        return batch.adding(next_psi=next_psi, next_action=action, discount=discount)

    def twins(self, batch: Batch) -> Tensor:
        """psi of each row's action, as [twins, rows, d]."""
        return self.model.psi.of_twins(self.model.psi.state(batch), batch.z, batch.action)

    def actor_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            state = self.model.psi.state(batch)
        twins = self.model.psi.of_twins(state, batch.z, self._noisy_action(state, batch.z))
        return -(twins * lengthened(batch.z)).sum(-1).amin(0).mean()

    def after_block(self, batch: Batch) -> dict[str, float]:
        seen = math.inf if self.schedule.is_inherited else self.rows_seen
        memory = min(_MOMENT_SHARE * seen, _MOMENT_ROWS)
        self.model.features.observe(batch.phi, len(batch) / memory)
        return {}

    def _mixed(self, phi: Tensor, others: Tensor, share: float) -> Tensor:
        """In that share of the rows, the z of a reward that comes with this phi."""
        z = functional.normalize(self.goal_z(phi), dim=1)
        return z.where(torch.rand_like(z[:, :1]) < share, others)

    def _noisy_action(self, state: Tensor, z: Tensor) -> Tensor:
        """The gradient passes straight through the clamp."""
        action, clip = self.model.actor(state, z).tanh(), self.settings.noise_clip
        noise = (self.settings.action_noise * torch.randn_like(action)).clamp(-clip, clip)
        noisy = action + ((action + noise).clamp(-1, 1) - action).detach()
        return self.model.support.confine(state, noisy)


class SuccessorFeatures(ZeroShot):
    """psi sums features that a subclass trains apart from it."""

    @dataclass(frozen=True)
    class Settings(ZeroShot.Settings):
        vector_loss_weight: NonNegative = 1.0
        whitens: bool = True  # the features that psi sums

    goal_map: Tensor  # from a step's phi to the w of a reward for it

    def own_steps(self) -> list[Step]:
        self.register_buffer("goal_map", torch.eye(self.model.features.dim), persistent=False)
        return [
            Step("psi", self.psi_loss, [self.model.psi], self.learning_rate),
            Step("features", self.features_loss, [self.model.features], self.features_rate),
        ]

    def features_loss(self, batch: Batch) -> Loss:
        raise NotImplementedError

    @classmethod
    def defaults(cls, config: Config, env: EnvSpec) -> dict[str, Any]:
        return super().defaults(config, env) | {"learner.value_loss_weight": 1.0}

    def before_block(self, updates: range) -> None:
        super().before_block(updates)
        if self.settings.whitens and updates.start < self.schedule.freeze_updates:
            self.model.features.whiten()
        self.goal_map.copy_(self.model.features.inverse_moment())

    def goal_z(self, phi: Tensor) -> Tensor:
        return phi @ self.goal_map

    def psi_loss(self, batch: Batch) -> Loss:
        twins = self.twins(batch)
        error = (twins - batch.phi - batch.extra["next_psi"]) * batch.weight.sqrt()[:, None]
        vector_loss, value_loss = losses.td_losses(error, batch.z)
        loss = self.config.learner.value_loss_weight * value_loss
        return loss + self.settings.vector_loss_weight * vector_loss, {
            "vector_loss": vector_loss,
            "value_loss": value_loss,
            "mean_value": (twins.detach() * batch.z).sum(-1).mean(),
        }


def _cycled(rows: Tensor, count: int) -> Tensor:
    return rows[torch.arange(count, device=rows.device) % len(rows)]
