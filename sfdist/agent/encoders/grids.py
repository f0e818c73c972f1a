"""Encoders of images and grids."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from sfdist.agent.standardiser import Standardiser
from sfdist.data.spaces import bounds, is_bytes, is_integer

_BYTE_VALUES = 256
_MOST_GRID_LEVELS = 16
_SMALLEST_GRID_SIDE = 4
_LARGEST_SMALL_SIDE = 16
_LARGEST_IMAGE_SIDE = 96


class Axes:
    """Which axes of an array are a grid's rows and columns. All others count as channels."""

    def __init__(self, shape: tuple[int, ...], is_stack: bool) -> None:
        frame = shape[is_stack:]
        self._rows = is_stack + _has_channels_first(frame)
        sides = shape[self._rows : self._rows + 2]
        self.is_grid = len(frame) in (2, 3) and min(sides) >= _SMALLEST_GRID_SIDE
        self.shape = (*sides, math.prod(shape) // math.prod(sides))

    def channels_last(self, leaf: Tensor) -> Tensor:
        """-> [batch, rows, columns, channels]"""
        return leaf.movedim((self._rows + 1, self._rows + 2), (1, 2)).reshape(
            len(leaf), *self.shape
        )


class GridEncoder(nn.Module):
    """A CNN for grids of floats or of a few declared values."""

    def __init__(self, leaf: spaces.Space[Any], axes: Axes, width: int) -> None:
        super().__init__()
        self._axes, (rows, columns, channels) = axes, axes.shape
        low, high = bounds(leaf)
        levels = high.max() - low.min() + 1
        is_categorical = is_integer(leaf) and 2 < levels <= _MOST_GRID_LEVELS
        self._categories = range(int(low.min()), int(high.max()) + 1) if is_categorical else None
        channels *= 1 + len(self._categories or ())
        self._pool = (rows > _LARGEST_IMAGE_SIDE or columns > _LARGEST_IMAGE_SIDE) and tuple(
            math.ceil(side / _LARGEST_IMAGE_SIDE) for side in (rows, columns)
        )
        if self._pool:
            rows, columns = rows // self._pool[0], columns // self._pool[1]
        self.standardise = Standardiser(channels, is_bytes(leaf) or is_categorical)

        layers: list[nn.Module] = []
        while max(rows, columns) > _LARGEST_SMALL_SIDE:
            layers += [nn.Conv2d(channels, 16, 3, stride=2, padding=1), nn.ReLU()]
            rows, columns, channels = math.ceil(rows / 2), math.ceil(columns / 2), 16
        layers += [nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU(), nn.Flatten()]
        self.layers = nn.Sequential(*layers, nn.Linear(8 * rows * columns, width))

    def forward(self, leaf: Tensor) -> Tensor:
        grid = self._axes.channels_last(leaf)
        if self._categories:
            grid = grid.float()
            grid = torch.cat([grid, *(grid == category for category in self._categories)], dim=-1)
        if self._pool:  # a few at a time: a whole batch of large images in floats is gigabytes
            kind = torch.float64 if grid.element_size() == 8 else torch.float32
            parts = (part.to(kind).movedim(-1, 1) for part in grid.split(8))
            grid = torch.cat([functional.avg_pool2d(p, self._pool) for p in parts]).movedim(1, -1)
        return self.layers(self.standardise(grid).movedim(-1, 1))


class ImageEncoder(nn.Module):
    """For pictures. Its kernels do not overlap, so each layer is one large matrix product."""

    def __init__(self, axes: Axes, width: int) -> None:
        super().__init__()
        self._axes, (rows, columns, channels) = axes, axes.shape
        self._sides, layers = list[tuple[int, int]](), list[nn.Linear]()
        for most, size in ((H["most1"], H["c1"]), (H["most2"], H["c2"])):
            self._sides.append(side := (math.ceil(rows / most), math.ceil(columns / most)))
            layers.append(nn.Linear(side[0] * side[1] * channels, size))
            rows, columns, channels = math.ceil(rows / side[0]), math.ceil(columns / side[1]), size
        self.first, self.second = layers
        self.linear = nn.Linear(rows * columns * channels, width)
        self.standardise = Standardiser(self.first.in_features, is_bounded=True)

    def forward(self, leaf: Tensor) -> Tensor:
        pixels = _patches(self._axes.channels_last(leaf), *self._sides[0])
        hidden = self.standardise.through(self.first, pixels).relu_()
        return self.linear(self.second(_patches(hidden, *self._sides[1])).relu_().flatten(1))


H = dict(most1=14, most2=7, c1=16, c2=32, t1=16, t2=0)


def _patches(grid: Tensor, height: int, width: int) -> Tensor:
    """[batch, rows, columns, channels] -> the same of its patches, padded with zeros."""
    if any(padding := (0, 0, 0, -grid.shape[2] % width, 0, -grid.shape[1] % height)):
        grid = functional.pad(grid, padding)
    return grid.unflatten(2, (-1, width)).unflatten(1, (-1, height)).transpose(2, 3).flatten(3)


class TileEncoder(nn.Module):
    """For a small grid of bytes, which are often symbols whose declared range says nothing.

    Each value of each channel has a code of its own, beside its part as a quantity.
    """

    offset: Tensor

    def __init__(self, axes: Axes, width: int) -> None:
        super().__init__()
        self._axes, (rows, columns, channels) = axes, axes.shape
        size = H["t1"]
        self.register_buffer("offset", _BYTE_VALUES * torch.arange(channels), persistent=False)
        self.codes = nn.Parameter(torch.randn(_BYTE_VALUES * channels, size) * 0.5)
        self.standardise, self.values = Standardiser(channels, True), nn.Linear(channels, size)
        self.linear = nn.Linear(rows * columns * size, width)

    def forward(self, leaf: Tensor) -> Tensor:
        cells = self._axes.channels_last(leaf).flatten(0, 2)
        codes = functional.embedding_bag(cells + self.offset, self.codes, mode="sum")
        return self.linear(
            (codes + self.values(self.standardise(cells))).relu_().view(len(leaf), -1)
        )


def grid_encoder(leaf: spaces.Space[Any], axes: Axes, width: int) -> nn.Module:
    low, high = bounds(leaf)
    if leaf.dtype != np.uint8 or high.max() - low.min() < _MOST_GRID_LEVELS:
        return GridEncoder(leaf, axes, width)
    is_small = max(axes.shape[:2]) <= _LARGEST_SMALL_SIDE
    return (TileEncoder if is_small else ImageEncoder)(axes, width)


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """The channels are the odd axis out of a square, and otherwise the shorter end."""
    if len(shape) != 3 or shape[0] == shape[1]:
        return False
    return shape[1] == shape[2] or shape[0] < shape[2]
