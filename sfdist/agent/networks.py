"""The network psi(s, a, z)."""

import copy
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.agent.encoders import build_encoder, full_precision
from sfdist.config.schema import NetworkConfig
from sfdist.data.transitions import EnvSpec


class DuelingHead(nn.Module):
    """The last layer of a psi network, which works in units of `scale`, one for each feature.

    So features of very different sizes are learned equally well. What comes out is in the
    features' own units.
    """

    scale: Tensor
    encoder: nn.Module

    def __init__(self, width: int, actions: int, dim: int, heads: int = 1) -> None:
        super().__init__()
        self._shape = heads, 1 + actions, dim
        self.head = nn.Linear(width, heads * (1 + actions) * dim)
        # A feature that has never been seen then predicts exactly zero, whatever its scale.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("scale", torch.ones(dim))

    def read_out(self, hidden: Tensor) -> Tensor:
        """[..., width] -> [..., heads, actions, d]"""
        with full_precision(hidden):  # two actions often differ by a hundredth of their value
            output = self.head(hidden.float()).unflatten(-1, self._shape)
        value, advantage = output.split([1, self._shape[1] - 1], dim=-2)
        return (value + advantage - advantage.mean(-2, keepdim=True)) * self.scale

    @torch.no_grad()
    def rescale(self, scale: Tensor) -> None:
        """Change the head's units and keep its predictions, as in PopArt."""
        ratio = (self.scale / scale).repeat(len(self.head.bias) // len(scale))
        self.head.weight.mul_(ratio[:, None])
        self.head.bias.mul_(ratio)
        self.scale.copy_(scale)


class PsiNetwork(DuelingHead):
    """Encodes an observation once, and lets each `z` scale and shift it."""

    def __init__(
        self, spec: EnvSpec, dim: int, config: NetworkConfig, is_scalar: bool = False
    ) -> None:
        hidden = config.hidden
        super().__init__(hidden[-1], spec.num_actions, 1 if is_scalar else dim)
        self.encoder = build_encoder(spec.observations, config)
        self.z_gain = nn.Linear(dim, hidden[0])
        self.z_shift = nn.Linear(dim, hidden[0], bias=False)
        nn.init.ones_(self.z_gain.bias)
        self.trunk = nn.Sequential(*hidden_layers(hidden))

    def forward(self, obs: list[Tensor], z: Tensor) -> Tensor:
        """obs: leaves [batch, ...], unit z: [batch, n, d] -> psi: [batch, n, actions, d]"""
        gain = self.z_gain(z)
        state = self.encoder(obs)[:, None].to(gain.dtype)
        return self.read_out(self.trunk(torch.addcmul(self.z_shift(z), state, gain))).squeeze(2)


class AbstractionFirst(nn.Module):
    """Encodes an observation by fixed state features, and by the rest only as far as that helps.

    What psi learns in one state then holds at once in all that have the same features.
    """

    def __init__(self, states: nn.Module, dim: int, encoder: nn.Module, width: int) -> None:
        super().__init__()
        self.states = copy.deepcopy(states).requires_grad_(False)
        self.linear = nn.Linear(dim, width)
        self.encoder = encoder
        self.gate = nn.Parameter(torch.zeros(()))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.states.eval()
        return self

    def forward(self, obs: list[Tensor]) -> Tensor:
        return self.linear(self.states(obs)) + self.gate * self.encoder(obs)


def hidden_layers(hidden: list[int]) -> list[nn.Module]:
    """From an encoder's output, of width hidden[0], to the last hidden layer."""
    layers: list[nn.Module] = [nn.LayerNorm(hidden[0]), nn.ReLU(inplace=True)]
    for before, after in pairwise(hidden):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(inplace=True)]
    return layers


def to_tensors(records: np.ndarray, device: torch.device | str = "cpu") -> list[Tensor]:
    """A batch of observation records as one tensor for each leaf."""
    return [on_device(records[name], device) for name in records.dtype.names or ()]


def on_device(array: np.ndarray, device: torch.device | str) -> Tensor:
    """A copy, as Ray's arrays are read-only. From pinned memory, a GPU takes it without a wait."""
    tensor = torch.from_numpy(array.copy())
    if torch.device(device).type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)
