"""The network psi(s, a, z): universal successor features (Borsa et al. 2019)."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from sfdist.agent.encoders import build_encoder, full_precision
from sfdist.agent.memory import Memory
from sfdist.config.schema import NetworkConfig
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec


class ScaledPsi(nn.Module):
    """Encodes an observation once, and then gives psi for any number of `z`.

    It works in units of `scale`, one for each feature, so that features of very different sizes
    are learned equally well. What comes out is in the features' own units.
    """

    scale: Tensor
    bounds: Tensor  # [2, d], the least and the most that phi could sum to
    memory: Memory  # turns observations into what `encoder` takes
    encoder: nn.Module

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(dim))
        self.register_buffer("bounds", _unbounded(dim))

    def encode(self, obs: Observations) -> Tensor:
        """-> [batch, width]"""
        return self.encoder(obs)

    def bounded(self, psi: Tensor) -> Tensor:
        """What a policy reads. A negative weight would take a count below zero for a gain."""
        return psi.clamp(self.bounds[0], self.bounds[1])

    def heads(self) -> list[nn.Linear]:
        """The last layers, where they are known. The features are innermost in their outputs."""
        return []

    @torch.no_grad()
    def rescale(self, scale: Tensor) -> None:
        """Change the units and keep the predictions, as in PopArt (van Hasselt et al. 2016)."""
        for head in self.heads():
            ratio = (self.scale / scale).repeat(len(head.bias) // len(scale))
            head.weight.mul_(ratio[:, None])
            head.bias.mul_(ratio)
        self.scale.copy_(scale)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        # Checkpoints before format 4 have none.
        state.setdefault(f"{prefix}bounds", _unbounded(len(self.scale)))
        super()._load_from_state_dict(state, prefix, *args)


class DiscretePsi(ScaledPsi, ABC):
    """For every choice of an action at once."""

    def forward(self, obs: Observations, z: Tensor) -> Tensor:
        return self.decode(self.encode(obs), z)

    @abstractmethod
    def decode(self, state: Tensor, z: Tensor) -> Tensor:
        """state: [batch, width], unit z: [batch, n, d] -> psi: [batch, n, actions, d]"""


class DuelingPsi(DiscretePsi):
    """As a value and advantages (Wang et al. 2016)."""

    def __init__(self, width: int, actions: int, dim: int, heads: int = 1) -> None:
        super().__init__(dim)
        self._shape = heads, 1 + actions, dim
        self.head = nn.Linear(width, heads * (1 + actions) * dim)
        # A feature that has never been seen then predicts exactly zero, whatever its scale.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def heads(self) -> list[nn.Linear]:
        return [self.head]

    def read_out(self, hidden: Tensor) -> Tensor:
        """[batch, width] -> [batch, heads, actions, d]"""
        with full_precision(hidden):  # two actions often differ by a hundredth of their value
            # The batch is innermost in memory: torch is slow along axes as short as the others.
            output = torch.addmm(self.head.bias[:, None], self.head.weight, hidden.float().T)
        value, advantage = output.unflatten(0, self._shape).split([1, self._shape[1] - 1], dim=1)
        psi = (value - advantage.mean(1, keepdim=True) + advantage) * self.scale[:, None]
        return psi.movedim(-1, 0)


class PsiNetwork(DuelingPsi):
    """Each `z` scales and shifts the encoded observation, as in FiLM (Perez et al. 2018)."""

    def __init__(self, spec: EnvSpec, z_dim: int, dim: int, config: NetworkConfig) -> None:
        hidden = config.hidden
        super().__init__(hidden[-1], spec.actions.size, dim)
        self.encoder = build_encoder(spec.observations, config)
        self.z_gain = nn.Linear(z_dim, hidden[0])
        self.z_shift = nn.Linear(z_dim, hidden[0], bias=False)
        nn.init.ones_(self.z_gain.bias)
        self.trunk = nn.Sequential(*hidden_layers(hidden))

    def decode(self, state: Tensor, z: Tensor) -> Tensor:
        gain = self.z_gain(z)
        mixed = torch.addcmul(self.z_shift(z), state[:, None].to(gain.dtype), gain)
        return self.read_out(self.trunk(mixed.flatten(0, 1))).squeeze(1).unflatten(0, z.shape[:2])


def _unbounded(dim: int) -> Tensor:
    return torch.tensor([[-math.inf] * dim, [math.inf] * dim])


def hidden_layers(hidden: list[int]) -> list[nn.Module]:
    """From an encoder's output, of width hidden[0], to the last hidden layer."""
    layers: list[nn.Module] = [nn.LayerNorm(hidden[0]), nn.ReLU(inplace=True)]
    for before, after in pairwise(hidden):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(inplace=True)]
    return layers
