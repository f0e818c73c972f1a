"""From the leaves of an observation to one vector."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from sfdist.agent.standardiser import Standardiser
from sfdist.base import plugins
from sfdist.base.errors import InputError, user_code_failed
from sfdist.config.schema import NetworkConfig
from sfdist.data.spaces import ObservationLayout, bounds

_MOST_BOX_LEVELS = 128  # an integer with more values than this is a quantity, not a category
_MOST_GRID_LEVELS = 16
_MOST_CODED_ENTRIES = 64
_MOST_CODES = 100_000
_MOST_BINNED_ENTRIES = 16
_KNOTS = 25  # evenly over three standard deviations either side
_SMALLEST_GRID_SIDE = 4
_LARGEST_IMAGE_SIDE = 96


def build_encoder(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    """A module from a list of leaf tensors [batch, ...] to [batch, config.hidden[0]]."""
    width = config.hidden[0]
    if ":" in config.encoder:
        return UserEncoder(layout, config, width)
    return LeafSum(
        (GridEncoder if config.encoder == "auto" and _is_grid(leaf) else VectorEncoder)(leaf, width)
        for leaf in layout.leaves
    )


def full_precision(beside: Tensor) -> torch.autocast:
    return torch.autocast(beside.device.type, enabled=False)


class LeafSum(nn.ModuleList):
    def forward(self, leaves: list[Tensor]) -> Tensor:
        first, *others = (encoder(leaf) for encoder, leaf in zip(self, leaves, strict=True))
        return sum(others, first)


class Codes(NamedTuple):
    """For each observation, some rows of a table and the share of each: [batch, rows]."""

    table: Tensor
    rows: Tensor
    weight: Tensor


class VectorEncoder(nn.Module):
    """A linear layer over each entry's standardised value and a local code for it.

    The code is one-hot for a small integer, and a blend of the two nearest knots for each of a few
    floats. With values alone, a network is slow to tell neighbouring states apart. With codes
    alone, it would confuse observations that leave their declared space.
    """

    coded: Tensor
    lowest: Tensor
    levels: Tensor
    offset: Tensor

    def __init__(self, leaf: spaces.Space[Any], width: int) -> None:
        super().__init__()
        low, high = (bound.ravel() for bound in bounds(leaf))
        self.linear = nn.Linear(len(low), width)
        is_binned = not _is_integer(leaf) and len(low) <= _MOST_BINNED_ENTRIES
        self.knot_codes = nn.Parameter(0.1 * torch.randn(len(low) * _KNOTS * is_binned, width))
        levels = high - low + 1
        is_coded = levels > 2  # the value alone tells two levels apart
        if isinstance(leaf, spaces.Box):
            is_small = levels <= _MOST_BOX_LEVELS
            is_coded &= is_small & _is_integer(leaf) & (len(low) <= _MOST_CODED_ENTRIES)
        is_flags = _is_bytes(leaf) and levels.max() <= 2
        self.standardise = Standardiser(len(low), bool(is_flags or is_coded.all()))
        levels = levels[is_coded]
        if levels.sum() > _MOST_CODES:
            raise InputError(
                f"network.encoder: {leaf} needs {levels.sum():,.0f} one-hot codes, but may have "
                f"{_MOST_CODES:,}; split the observation into its factors or supply an encoder"
            )
        for name, values in (
            ("coded", np.flatnonzero(is_coded)),
            ("lowest", low[is_coded]),
            ("levels", levels),
            ("offset", np.cumsum(levels) - levels),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)
        self.codes = nn.Parameter(0.1 * torch.randn(int(levels.sum()), width))

    def forward(self, leaf: Tensor) -> Tensor:
        values, codes = self.inputs(leaf)
        if not codes:
            return self.linear(values)
        table, index, weight = codes
        if weight.requires_grad:  # a loss on the observation's gradient, which a bag cannot take
            return self.linear(values) + (table[index] * weight[..., None]).sum(1)
        local = functional.embedding_bag(index, table, mode="sum", per_sample_weights=weight)
        return local.add_(self.linear(values))

    def inputs(self, leaf: Tensor) -> tuple[Tensor, Codes | None]:
        """The standardised values [batch, entries] and their codes. No weight takes part."""
        entries = leaf.reshape(len(leaf), -1)
        values = self.standardise(entries)
        if len(self.knot_codes):
            place = (values.nan_to_num().clamp(-3, 3) + 3) * ((_KNOTS - 1) / 6)
            below = place.floor().clamp(max=_KNOTS - 2)
            index = below.long() + torch.arange(0, len(self.knot_codes), _KNOTS, device=leaf.device)
            shares = torch.cat([below + 1 - place, place - below], dim=1)
            return values, Codes(self.knot_codes, torch.cat([index, index + 1], dim=1), shares)
        if not len(self.coded):
            return values, None
        if len(self.coded) < entries.shape[1]:
            entries = entries[:, self.coded]
        index = (entries.long() - self.lowest).clamp(min=0).minimum(self.levels - 1) + self.offset
        return values, Codes(self.codes, index, values.new_ones(index.shape))


class GridEncoder(nn.Module):
    """A CNN for images and grids, with channels first, last or absent."""

    def __init__(self, leaf: spaces.Space[Any], width: int) -> None:
        super().__init__()
        shape = leaf.shape or ()
        self._channels_first = _has_channels_first(shape)
        rows, columns = shape[1:] if self._channels_first else shape[:2]
        channels = math.prod(shape) // (rows * columns)
        low, high = bounds(leaf)
        levels = high.max() - low.min() + 1
        is_categorical = _is_integer(leaf) and 2 < levels <= _MOST_GRID_LEVELS
        self._categories = range(int(low.min()), int(high.max()) + 1) if is_categorical else None
        channels *= 1 + len(self._categories or ())
        self._pool = (rows > _LARGEST_IMAGE_SIDE or columns > _LARGEST_IMAGE_SIDE) and tuple(
            math.ceil(side / _LARGEST_IMAGE_SIDE) for side in (rows, columns)
        )
        if self._pool:
            rows, columns = rows // self._pool[0], columns // self._pool[1]
        self.standardise = Standardiser(channels, _is_bytes(leaf) or is_categorical)

        layers: list[nn.Module] = []
        while max(rows, columns) > 16:
            layers += [nn.Conv2d(channels, 16, 3, stride=2, padding=1), nn.ReLU()]
            rows, columns, channels = math.ceil(rows / 2), math.ceil(columns / 2), 16
        layers += [nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU(), nn.Flatten()]
        self.layers = nn.Sequential(*layers, nn.Linear(8 * rows * columns, width))

    def forward(self, leaf: Tensor) -> Tensor:
        grid = leaf.movedim(1, -1) if self._channels_first else leaf.reshape(*leaf.shape[:3], -1)
        if self._categories:
            grid = grid.float()
            grid = torch.cat([grid, *(grid == category for category in self._categories)], dim=-1)
        if self._pool:  # a few at a time: a whole batch of large images in floats is gigabytes
            kind = torch.float64 if grid.element_size() == 8 else torch.float32
            parts = (part.to(kind).movedim(-1, 1) for part in grid.split(8))
            grid = torch.cat([functional.avg_pool2d(p, self._pool) for p in parts]).movedim(1, -1)
        return self.layers(self.standardise(grid).movedim(-1, 1))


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
        self.linear = nn.Linear(dim, width)
        self.encoder = encoder
        self.gate = nn.Parameter(torch.zeros(()))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.states.eval()
        return self

    def forward(self, obs: list[Tensor]) -> Tensor:
        return self.linear(self.states(obs)) + self.gate * self.encoder(obs)


def _is_integer(leaf: spaces.Space[Any]) -> bool:
    return np.dtype(leaf.dtype).kind != "f"


def _is_bytes(leaf: spaces.Space[Any]) -> bool:
    return isinstance(leaf, spaces.MultiBinary) or leaf.dtype in (np.uint8, np.bool_)


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """The channels are the odd axis out of a square, and otherwise the shorter end."""
    if len(shape) != 3 or shape[0] == shape[1]:
        return False
    return shape[1] == shape[2] or shape[0] < shape[2]


def _is_grid(leaf: spaces.Space[Any]) -> bool:
    shape = leaf.shape or ()
    sides = shape[1:] if _has_channels_first(shape) else shape[:2]
    return len(shape) in (2, 3) and min(sides) >= _SMALLEST_GRID_SIDE
