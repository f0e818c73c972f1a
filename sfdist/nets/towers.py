"""The networks of the papers on zero-shot RL (Touati et al. 2023). Their z has length sqrt(d)."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist.config.schema import NetworkConfig
from sfdist.data.transitions import EnvSpec
from sfdist.nets.actor_critic import TWINS, Critics, Encoded, state_encoder
from sfdist.nets.own_psi import CheckedPsi, PsiSpec
from sfdist.nets.precision import Trunk
from sfdist.nets.psi import DiscretePsi, of_action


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
        second = self.of_z(torch.cat([state, lengthened(z)], dim=-1))
        hidden = self.trunk(torch.cat([first, second], dim=-1))
        return self.head(hidden).unflatten(-1, self._shape)


class DiscreteTowers(DiscretePsi):
    """Twins, each with an output for every choice."""

    def __init__(
        self,
        env: EnvSpec,
        z_dim: int,
        dim: int,
        config: NetworkConfig,
        encoder: Encoded | None = None,
    ) -> None:
        super().__init__(dim)
        self.encoder, self.width = encoder or state_encoder(env, config)
        spec = PsiSpec(self.width, z_dim, dim, env.actions.size, is_continuous=False)
        self.twins = nn.ModuleList(_twin(spec, config) for _ in range(TWINS))

    def of_twins(self, state: Tensor, z: Tensor, action: Tensor) -> Tensor:
        return torch.stack([of_action(twin(state, z), action) for twin in self.twins]) * self.scale

    def of_choices(self, state: Tensor, z: Tensor) -> Tensor:
        return torch.stack([twin(state, z) for twin in self.twins]).mean(0) * self.scale


class ContinuousTowers(Critics):
    def build_twin(self, spec: PsiSpec, config: NetworkConfig) -> nn.Module:
        return _twin(spec, config)


class OnSphere(nn.Module):
    """Scales its inputs to the length sqrt(d)."""

    def forward(self, inputs: Tensor) -> Tensor:
        return lengthened(functional.normalize(inputs.float(), dim=-1))


def tower_actor(spec: PsiSpec, hidden: list[int]) -> nn.Module:
    return _orthogonal(Towers(spec, hidden, 0, [spec.num_actions]))[0]


def sphere_head(width: int, dim: int) -> nn.Module:
    """From an encoder's output to features of length sqrt(dim)."""
    hidden = Trunk(nn.LayerNorm(width), nn.Tanh(), *_layers([width, width]))
    return _orthogonal(hidden, nn.Linear(width, dim), OnSphere())


def lengthened(unit: Tensor) -> Tensor:
    return unit * math.sqrt(unit.shape[-1])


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
