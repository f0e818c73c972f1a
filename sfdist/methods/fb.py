"""Forward-backward representations (Touati and Ollivier 2021, Touati et al. 2023).

F(s, a, z) . B(s+) learns to be the discounted visits of policy z to s+, as a density over the
data. F is the agent's psi, and B its features. The paper's z has length sqrt(d), and the agent's
has length one, so the networks scale it.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist import losses
from sfdist.agent.continuous import ActorModel
from sfdist.agent.features.base import FeatureBatch, Features, FeatureSpec
from sfdist.agent.inference import TaskFit
from sfdist.agent.model import Model, ModelSpec
from sfdist.base.errors import InputError
from sfdist.config.schema import Config, NetworkConfig, NonNegative, Probability
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec
from sfdist.learning.method import Loss, Method, Run, Step
from sfdist.learning.schedules import ConstantRate
from sfdist.nets import CheckedPsi, Critics, DiscretePsi, PsiSpec, Trunk, build_encoder, of_action

_BACKWARD_WIDTH = 256
_DEFAULTS = {  # sizes and rates that suit a CPU
    "network.hidden": [256, 256],
    "learner.optimiser": "adam",
    "learner.batch_size": 256,
    "learner.learning_rate": 5e-4,
    "learner.target_rate": 0.01,
    "features.learning_rate": 5e-4,
    "features.warmup_steps": 0,
    "gpi.candidates": "task",
}


class ForwardBackward(Method):
    @dataclass(frozen=True)
    class Settings:
        goal_share: Probability = 0.5  # of the z, which are B of a state; the rest lie anywhere
        action_noise: NonNegative = 0.2
        noise_clip: NonNegative = 0.3

    may_be_captured = True
    trains_features = True
    compares_rows = True

    target_forward: Any

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.target_forward = self.slow_copy(model.psi)
        self.target_backward = self.slow_copy(model.features)
        rate, backward_rate = self.learning_rate, self.config.features.learning_rate
        self.steps = [
            Step("forward", self.fb_loss, [model.psi], rate),
            Step("backward", self.fb_loss, [model.features], backward_rate),
        ]
        if isinstance(model, ActorModel):
            self.steps.append(Step("actor", self.actor_loss, [model.actor], rate))
        for step in self.steps:
            step.schedule = ConstantRate

    @classmethod
    def defaults(cls, config: Config, env: EnvSpec) -> dict[str, Any]:
        return _DEFAULTS | ({"data.support": 0.0} if config.data.path else {})

    @classmethod
    def model_class(cls, spec: ModelSpec) -> type[Model]:
        return FbActorModel if spec.env.is_continuous else FbModel

    def draw_z(self, batch: Batch) -> Tensor:
        others = batch.phi[torch.rand_like(batch.weight).argsort()]
        is_goal = torch.rand_like(batch.weight)[:, None] < self.settings.goal_share
        return functional.normalize(others, dim=1).where(is_goal, self.z_tasks(len(batch)))

    def fb_loss(self, batch: Batch) -> Loss:
        model, z = self.model, batch.z
        with torch.no_grad():
            next_forward = self._next_forward(batch)
            discount = self.gamma * ~batch.terminated[:, None]
            target = (discount * next_forward) @ self.target_backward(batch).T
        forward = model.psi.of_twins(model.psi.state(batch), z, batch.action)
        backward = model.features(batch)
        pairs = losses.independent_pairs(batch.weight, batch.window % len(batch) or 1)
        measure = losses.measure_loss(forward @ backward.T, target, pairs, batch.weight)
        orthonormality = losses.orthonormality_loss(backward, pairs) / 2
        loss = measure + model.features.kind.orthonormality * orthonormality
        return loss, {
            "features/loss": loss,
            "measure_loss": measure,
            "orthonormality_loss": orthonormality,
            "mean_value": (forward.detach() * z).sum(-1).mean(),
        }

    def actor_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            state = self.model.psi.state(batch)
        forward = self.model.psi.of_twins(state, batch.z, self._noisy_action(state, batch.z))
        return -(forward * _long(batch.z)).sum(-1).amin(0).mean()

    def _next_forward(self, batch: Batch) -> Tensor:
        """The mean of the target's twins, at the policy's next action."""
        model, target, z = self.model, self.target_forward, batch.z
        state = target.next_state(batch)
        if isinstance(model, ActorModel):
            return target.of_action(state, z, self._noisy_action(state, z))
        mask = model.support.narrow(state, batch.next_mask)
        return model.policy.greedy(target.decode(state, z[:, None]), z, mask).psi

    def _noisy_action(self, state: Tensor, z: Tensor) -> Tensor:
        """The gradient passes straight through the clamp."""
        action, clip = self.model.actor(state, z).tanh(), self.settings.noise_clip
        noise = (self.settings.action_noise * torch.randn_like(action)).clamp(-clip, clip)
        noisy = action + ((action + noise).clamp(-1, 1) - action).detach()
        return self.model.support.confine(state, noisy)


class Backward(Features):
    """B, of length sqrt(d)."""

    default_dim = 50
    reads_only_next_obs = True

    def __init__(self, spec: FeatureSpec, orthonormality: float = 1.0) -> None:
        if not (isinstance(orthonormality, int | float) and orthonormality > 0):
            raise InputError(
                f"features.kwargs: orthonormality must be above 0, not {orthonormality}"
            )
        super().__init__(spec)
        self.orthonormality = orthonormality
        hidden = nn.LayerNorm(_BACKWARD_WIDTH), nn.Tanh(), *_layers([_BACKWARD_WIDTH] * 2)
        head = _orthogonal(*hidden, nn.Linear(_BACKWARD_WIDTH, spec.dim))
        self.states = nn.Sequential(spec.encoder(_BACKWARD_WIDTH), head)

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return _long(functional.normalize(self.states(next_obs), dim=1))

    def loss(self, batch: FeatureBatch) -> Tensor:
        raise InputError("features.kind: fb has no loss apart from that of its method")


class Towers(nn.Module):
    """Embeds a state beside any action, and apart from that beside z. Then it joins the two."""

    def __init__(self, spec: PsiSpec, hidden: list[int], entries: int, shape: list[int]) -> None:
        super().__init__()
        width, half = hidden[0], math.ceil(hidden[0] / 2)
        self.of_action, self.of_z = (
            Trunk(nn.Linear(inputs, width), nn.LayerNorm(width), nn.Tanh(), *_layers([width, half]))
            for inputs in (spec.width + entries, spec.width + spec.z_dim)
        )
        self.trunk = Trunk(*_layers([2 * half, *hidden[1:]]))
        self.head = nn.Linear(hidden[-1] if hidden[1:] else 2 * half, math.prod(shape))
        self._shape = shape

    def forward(self, state: Tensor, z: Tensor, *action: Tensor) -> Tensor:
        first = self.of_action(torch.cat([state, *action], dim=-1))
        second = self.of_z(torch.cat([state, _long(z)], dim=-1))
        hidden = self.trunk(torch.cat([first, second], dim=-1))
        return self.head(hidden).unflatten(-1, self._shape)


class DiscreteForward(DiscretePsi):
    def __init__(self, env: EnvSpec, dim: int, config: NetworkConfig) -> None:
        super().__init__(dim)
        self.encoder = build_encoder(env.observations, config)
        spec = PsiSpec(config.hidden[0], dim, dim, env.actions.size, is_continuous=False)
        self.twins = nn.ModuleList([_twin(spec, config), _twin(spec, config)])

    def of_twins(self, state: Tensor, z: Tensor, action: Tensor) -> Tensor:
        return torch.stack([of_action(twin(state, z), action) for twin in self.twins])

    def of_choices(self, state: Tensor, z: Tensor) -> Tensor:
        return torch.stack([twin(state, z) for twin in self.twins]).mean(0)


class ContinuousForward(Critics):
    def build_twin(self, spec: PsiSpec, config: NetworkConfig) -> nn.Module:
        return _twin(spec, config)


class FbModel(Model):
    def build_psi(self, env: EnvSpec) -> Any:
        return DiscreteForward(env, self.features.dim, self.spec.network)

    def fit_tasks(self, phi: np.ndarray, rewards: np.ndarray) -> list[TaskFit]:
        """w = mean r B(s'). Least squares still says how much of the reward B can explain."""
        weights = rewards.T.astype(np.float64) @ phi / len(phi)
        fits = super().fit_tasks(phi, rewards)
        return [replace(fit, w=w) for fit, w in zip(fits, weights, strict=True)]


class FbActorModel(FbModel, ActorModel):
    def build_psi(self, env: EnvSpec) -> Any:
        return ContinuousForward(env, self.features.dim, self.features.dim, self.spec.network)

    def build_actor(self) -> nn.Module:
        dim, entries = self.features.dim, self.spec.env.actions.size
        spec = PsiSpec(self.psi.width, dim, dim, entries, is_continuous=True)
        return _orthogonal(Towers(spec, self.spec.network.hidden, 0, [entries]))[0]


def _twin(spec: PsiSpec, config: NetworkConfig) -> nn.Module:
    if ":" in config.psi:
        return CheckedPsi(spec, config)
    if spec.is_continuous:
        towers = Towers(spec, config.hidden, spec.num_actions, [spec.dim])
    else:
        towers = Towers(spec, config.hidden, 0, [spec.num_actions, spec.dim])
    return _orthogonal(towers, gain=math.sqrt(2))[0]


def _layers(widths: list[int]) -> list[nn.Module]:
    return [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]


def _orthogonal(*modules: nn.Module, gain: float = 1.0) -> nn.Sequential:
    """The modules, with orthogonal weights and no biases."""
    for layer in (joined := nn.Sequential(*modules)).modules():
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
    return joined


def _long(unit: Tensor) -> Tensor:
    return unit * math.sqrt(unit.shape[-1])
