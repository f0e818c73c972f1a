"""Trains a reward-free agent on for a few known rewards, with its features frozen.

Each reward has the z that the agent inferred for it as the run began. Along that z, the true reward
takes the place of the features' fit of it. The z around it learn the same reward, as inferring it
again from other steps gives a slightly different z.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sfdist import losses
from sfdist.agent.inference import rewards_by
from sfdist.agent.model import Model, ModelSpec
from sfdist.base import plugins
from sfdist.config.schema import Config, TasksConfig
from sfdist.data.batch import Batch
from sfdist.learning.method import Loss, Method, Run, Step
from sfdist.learning.tasks import TaskSampler

REACH = math.radians(45)  # from a reward's z, of those that learn it
_ACTION_NOISE, _NOISE_CLIP = 0.2, 0.3
_PESSIMISM = 0.5  # from the twins' mean to the lower one


class WeightedRewards(torch.nn.Module):
    """Those of `tasks.fixed`, as [rows, tasks]."""

    tasks: Tensor

    def __init__(self, config: Config, spec: ModelSpec) -> None:
        super().__init__()
        tasks = TaskSampler(config.tasks, spec.env.num_cumulants).fixed
        self.register_buffer("tasks", torch.tensor(tasks), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        return batch.cumulants @ self.tasks.T


class FunctionReward(torch.nn.Module):
    """That of `tasks.reward`, as [rows, 1]."""

    may_be_captured = False

    def __init__(self, config: Config, spec: ModelSpec) -> None:
        super().__init__()
        self._name, self._env = f"tasks.reward={config.tasks.reward}", spec.env
        self._function = plugins.resolve(str(config.tasks.reward), "tasks.reward")

    def forward(self, batch: Batch) -> Tensor:
        paid = rewards_by(self._function, self._name, self._env, batch.transitions(self._env))
        return batch.weight.new_tensor(paid)[:, None]


def rewards_for(config: Config, spec: ModelSpec) -> torch.nn.Module:
    return (FunctionReward if config.tasks.reward else WeightedRewards)(config, spec)


class Refinement(Method):
    """For discrete actions, it is Q-learning."""

    may_be_captured = True
    trains_features = True  # so that nothing else does
    updates_per_batch = 4

    target_psi: Any
    units: Tensor  # [tasks], of each reward in its unit z's values
    summing: Tensor  # from phi to what psi sums

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.rewards = rewards_for(run.config, model.spec)
        self.target_psi = self.slow_copy(model.psi)
        self.register_buffer("units", torch.tensor(model.spec.reward_units), persistent=False)
        self.register_buffer("summing", torch.eye(model.features.dim), persistent=False)
        self.steps = [Step("psi", self.psi_loss, [model.psi], self.learning_rate)]

    @classmethod
    def played_tasks(cls, config: Config, model: Model) -> TaskSampler:
        tasks = TasksConfig(kind="fixed", fixed=model.spec.training_tasks)
        return TaskSampler(tasks, model.features.dim)

    def read_settings(self) -> Any:
        return None

    def before_block(self, updates: range) -> None:
        bounds = self.model.psi.bounds  # they hold for the features, and not for the rewards
        bounds[0], bounds[1] = -math.inf, math.inf
        identity = torch.eye(len(self.summing), device=self.summing.device)
        self.summing.copy_(self.model.summed(identity))

    def prepare(self, batch: Batch) -> Batch:
        task = torch.randint(len(self.units), (len(batch),), device=self.units.device)
        centre = self.model.training_tasks[task]
        spread = math.tan(REACH) * torch.rand_like(centre[:, :1]) / math.sqrt(centre.shape[1])
        z = functional.normalize(centre + spread * torch.randn_like(centre), dim=1)
        reward = (self.rewards(batch) / self.units).gather(1, task[:, None])
        phi = batch.phi @ self.summing
        unfitted = reward - (phi * z).sum(1, keepdim=True)
        return replace(batch, z=z, phi=phi + unfitted * z)

    def targets(self, batch: Batch) -> Batch:
        discount = self.gamma * ~batch.terminated[:, None]
        return batch.adding(target=batch.phi + discount * self.next_psi(batch))

    def next_psi(self, batch: Batch) -> Tensor:
        state = self.target_psi.next_state(batch)
        mask = self.model.support.narrow(state, batch.next_mask)
        return self.model.policy.greedy(
            self.target_psi.decode(state, batch.z[:, None]), batch.z, mask
        ).psi

    def predicted(self, batch: Batch) -> Tensor:
        return self.model.psi.of_action(self.model.psi.state(batch), batch.z, batch.action)

    def psi_loss(self, batch: Batch) -> Loss:
        psi = self.predicted(batch)
        error = (psi - batch.extra["target"]) * batch.weight.sqrt()[:, None]
        vector_loss, value_loss = losses.td_losses(error, batch.z)
        return vector_loss + self.config.learner.value_loss_weight * value_loss, {
            "vector_loss": vector_loss,
            "value_loss": value_loss,
            "mean_value": (psi.detach() * batch.z).sum(-1).mean(),
        }


class ActorRefinement(Refinement):
    """For continuous actions, it is TD3 (Fujimoto et al. 2018)."""

    may_be_captured = True

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.steps.append(Step("actor", self.actor_loss, [self.model.actor], self.learning_rate, 2))

    def next_psi(self, batch: Batch) -> Tensor:
        state = self.target_psi.next_state(batch)
        action = self.model.actor(state, batch.z).tanh()
        noise = (_ACTION_NOISE * torch.randn_like(action)).clamp(-_NOISE_CLIP, _NOISE_CLIP)
        action = self.model.support.confine(state, (action + noise).clamp(-1, 1))
        twins = self.target_psi.of_twins(state, batch.z, action)
        return losses.pessimistic(twins, batch.z, _PESSIMISM)

    def predicted(self, batch: Batch) -> Tensor:
        return self.model.psi.of_twins(self.model.psi.state(batch), batch.z, batch.action)

    def actor_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            state = self.model.psi.state(batch)
        raw = self.model.actor(state, batch.z)
        action = self.model.support.confine(state, raw.tanh())
        (psi,) = self.model.psi.of_twins(state, batch.z, action, slice(1))
        value = (psi * batch.z).sum(1)
        return losses.saturation_loss(raw) - value.mean() / value.detach().std().clamp(min=1e-30)
