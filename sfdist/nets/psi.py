"""The network psi(s, a, z): universal successor features (Borsa et al. 2019)."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn

from sfdist.config.schema import NetworkConfig
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec
from sfdist.nets.encoders import build_encoder
from sfdist.nets.layers import NarrowLinear, in_pieces
from sfdist.nets.memory import Memory
from sfdist.nets.precision import Trunk, low_precision


class ScaledPsi(nn.Module, ABC):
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
        self.register_buffer("bounds", torch.tensor([[-math.inf] * dim, [math.inf] * dim]))

    def encode(self, obs: Observations) -> Tensor:
        """-> [batch, width]"""
        with low_precision(self.scale):
            return self.encoder(obs).float()

    def state(self, batch: Batch) -> Tensor:
        """Each row's observation, with any memory, as [batch, width]."""
        return self.encode(self.memory.before(batch))

    def next_state(self, batch: Batch) -> Tensor:
        return self.encode(self.memory.after(batch))

    @abstractmethod
    def of_action(self, state: Tensor, z: Tensor, action: Tensor) -> Tensor:
        """state: [batch, width], unit z: [batch, d] -> [batch, d], before any bounds"""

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


class DiscretePsi(ScaledPsi):
    """For every choice of an action at once."""

    def forward(self, obs: Observations, z: Tensor) -> Tensor:
        return self.decode(self.encode(obs), z)

    def decode(self, state: Tensor, z: Tensor) -> Tensor:
        """state: [batch, width], unit z: [batch, n, d] -> [batch, n, actions, d]"""
        states = state[:, None].expand(-1, z.shape[1], -1).flatten(0, 1)
        return self.of_choices(states, z.flatten(0, 1)).unflatten(0, z.shape[:2])

    def of_action(self, state: Tensor, z: Tensor, action: Tensor) -> Tensor:
        return of_action(self.of_choices(state, z), action)

    @abstractmethod
    def of_choices(self, state: Tensor, z: Tensor) -> Tensor:
        """state: [batch, width], unit z: [batch, d] -> [batch, actions, d]"""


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
        # The batch is innermost in memory: torch is slow along axes as short as the others.
        output = torch.addmm(self.head.bias[:, None], self.head.weight, hidden.T)
        value, advantage = output.unflatten(0, self._shape).split([1, self._shape[1] - 1], dim=1)
        psi = (value - advantage.mean(1, keepdim=True) + advantage) * self.scale[:, None]
        return psi.movedim(-1, 0)


class PsiNetwork(DuelingPsi):
    """Each `z` scales and shifts the encoded observation, as in FiLM (Perez et al. 2018)."""

    def __init__(self, spec: EnvSpec, z_dim: int, dim: int, config: NetworkConfig) -> None:
        hidden = config.hidden
        super().__init__(hidden[-1], spec.actions.size, dim)
        self.encoder = build_encoder(spec.observations, config)
        self.z_gain = NarrowLinear(z_dim, hidden[0])
        self.z_shift = NarrowLinear(z_dim, hidden[0], bias=False)
        nn.init.ones_(self.z_gain.bias)
        self.trunk = Trunk(*hidden_layers(hidden))

    def of_choices(self, state: Tensor, z: Tensor) -> Tensor:
        return self.read_out(self._hidden(state, z)).squeeze(1)

    def of_action(self, state: Tensor, z: Tensor, action: Tensor) -> Tensor:
        """The head's sums for this action alone, which takes a third of the calls."""
        _, parts, dim = self._shape
        taken = action.reshape(len(action), -1) + 1
        shares = state.new_full((len(action), parts), -1 / (parts - 1))
        shares.scatter_(1, taken, 1 / taken.shape[1] - 1 / (parts - 1))
        shares[:, 0].fill_(1)
        output = self.head(self._hidden(state, z)).view(-1, parts, dim)
        return (output * (shares[..., None] * self.scale)).sum(1)

    def _hidden(self, state: Tensor, z: Tensor) -> Tensor:
        return in_pieces(lambda s, z: self.trunk(self.z_shift(z, s * self.z_gain(z))), state, z)


def of_action(psi: Tensor, action: Tensor) -> Tensor:
    """psi: [batch, actions, d], action: [batch], or [batch, dimensions] -> [batch, d]"""
    rows = psi.gather(1, action.reshape(len(psi), -1, 1).expand(-1, -1, psi.shape[2]))
    return rows.squeeze(1) if action.ndim == 1 else rows.mean(1)


def hidden_layers(hidden: list[int]) -> list[nn.Module]:
    """From an encoder's output, of width hidden[0], to the last hidden layer."""
    layers: list[nn.Module] = [nn.LayerNorm(hidden[0]), nn.ReLU(inplace=True)]
    for before, after in pairwise(hidden):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(inplace=True)]
    return layers
