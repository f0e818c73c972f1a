"""From the leaves of an observation to one vector."""

import copy
import itertools
from typing import Any, Self

import torch
from gymnasium import spaces
from torch import Tensor, nn

from sfdist.base import plugins
from sfdist.base.errors import InputError, user_code_failed
from sfdist.config.schema import NetworkConfig
from sfdist.data.observations import ObservationLayout
from sfdist.data.spaces import is_integer
from sfdist.nets.encoders.grids import Axes, GridEncoder, grid_encoder
from sfdist.nets.encoders.vectors import ChangesEncoder, VectorEncoder
from sfdist.nets.precision import full_precision

_numbers = itertools.count()


def build_encoder(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    """A module from a list of leaf tensors [batch, ...] to [batch, config.hidden[0]]."""
    width = config.hidden[0]
    if ":" in config.encoder:
        return UserEncoder(layout, config, width)
    return LeafSum(layout, [_leaf_encoder(layout, leaf, config) for leaf in layout.leaves])


def _leaf_encoder(
    layout: ObservationLayout, leaf: spaces.Space[Any], config: NetworkConfig
) -> nn.Module:
    is_stack, width = layout.is_stack(leaf), config.hidden[0]
    if config.encoder == "auto" and (axes := Axes(leaf.shape or (), is_stack)).is_grid:
        return (grid_encoder if layout.encoding > 1 else GridEncoder)(leaf, axes, width)
    return (ChangesEncoder if is_stack and not is_integer(leaf) else VectorEncoder)(leaf, width)


class Encoder(nn.ModuleList):
    """A module for each leaf of a layout. The learner shows it observations, for their moments."""

    def __init__(self, layout: ObservationLayout, parts: list[nn.Module]) -> None:
        super().__init__(parts)
        self.layout = layout
        self.origin = next(_numbers)  # a deep copy keeps it

    def take_moments(self, other: "Encoder") -> None:
        for mine, theirs in zip(self.buffers(), other.buffers(), strict=True):
            mine.copy_(theirs)


class LeafSum(Encoder):
    def forward(self, leaves: list[Tensor]) -> Tensor:
        first, *others = (encoder(leaf) for encoder, leaf in zip(self, leaves, strict=True))
        return sum(others, first)


class UserEncoder(nn.Module):
    """A user's module, which sees batches in the structure of the observation space."""

    def __init__(self, layout: ObservationLayout, config: NetworkConfig, width: int) -> None:
        super().__init__()
        self._layout = layout
        self._path = config.encoder
        self.module = plugins.construct(
            config.encoder, "network.encoder", layout.space, config.encoder_kwargs
        )
        if not isinstance(self.module, nn.Module):
            raise InputError(f"network.encoder: {self._path} must give a torch.nn.Module")
        self.module.eval()
        examples = layout.examples(2)
        with torch.no_grad():
            output = self._encode([torch.tensor(examples[f].copy()) for f in layout.fields])
        self.module.train()
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            raise InputError(f"network.encoder: {self._path} must return a tensor [batch, size]")
        self.linear = nn.Linear(output.shape[1], width)

    def forward(self, leaves: list[Tensor]) -> Tensor:
        return self.linear(self._encode(leaves))

    def _encode(self, leaves: list[Tensor]) -> Tensor:
        typed = (
            leaf.long()
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
            else leaf.float()
            for leaf, space in zip(leaves, self._layout.leaves, strict=True)
        )
        try:
            with full_precision(leaves[0]):
                return self.module(self._layout.join(typed))
        except Exception as error:
            raise user_code_failed(f"network.encoder={self._path}", error) from None


class AbstractionFirst(nn.Module):
    """Encodes an observation by fixed state features, and by the rest only as far as that helps.

    What psi learns in one state then holds at once in all that have the same features.
    """

    def __init__(self, states: nn.Module, dim: int, encoder: nn.Module, width: int) -> None:
        super().__init__()
        self.states = copy.deepcopy(states).requires_grad_(False)
        for each in self.states.modules():
            if isinstance(each, Encoder):  # it must not follow the one that it was copied from
                each.origin = next(_numbers)
        self.linear = nn.Linear(dim, width)
        self.encoder = encoder
        self.gate = nn.Parameter(torch.zeros(()))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.states.eval()
        return self

    def forward(self, obs: list[Tensor]) -> Tensor:
        return self.linear(self.states(obs)) + self.gate * self.encoder(obs)
