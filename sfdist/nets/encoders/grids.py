"""Encoders of images and grids."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from sfdist.data.spaces import bounds, is_bytes, is_integer
from sfdist.nets.standardiser import Standardiser

_BYTE_VALUES = 256
_MOST_GRID_LEVELS = 16
_SMALLEST_GRID_SIDE = 4
_LARGEST_SMALL_SIDE = 16
_LARGEST_IMAGE_SIDE = 96
_MOST_CELLS = 7  # along each side of a picture
_PATCH_UNITS, _CELL_UNITS, _TILE_UNITS = 16, 32, 16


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
            few = [grid] if torch.compiler.is_exporting() else grid.split(8)
            parts = (part.to(kind).movedim(-1, 1) for part in few)
            grid = torch.cat([functional.avg_pool2d(p, self._pool) for p in parts]).movedim(1, -1)
        return self.layers(self.standardise(grid).movedim(-1, 1))


class ImageEncoder(nn.Module):
    """A CNN for pictures whose kernels do not overlap, so each layer is one matrix product.

    The first layer reads small patches, and the second a few neighbouring patches: a cell.
    """

    def __init__(self, axes: Axes, width: int) -> None:
        super().__init__()
        self._axes, (*sides, channels) = axes, axes.shape
        # For the rows and for the columns: the cells, the patches in one, and a patch's pixels.
        pixels = [math.ceil(side / (2 * _MOST_CELLS)) for side in sides]
        cells = [math.ceil(side / (2 * size)) for side, size in zip(sides, pixels, strict=True)]
        self._shape = cells[0], 2, pixels[0], cells[1], 2, pixels[1], channels
        rows, columns = (2 * cells[i] * pixels[i] - sides[i] for i in range(2))
        self._padding = 0, 0, 0, columns, 0, rows
        self.standardise = Standardiser(inputs := math.prod(pixels) * channels, is_bounded=True)
        self.patch = nn.Linear(inputs, _PATCH_UNITS)
        self.cell = nn.Linear(4 * _PATCH_UNITS, _CELL_UNITS)
        self.linear = nn.Linear(math.prod(cells) * _CELL_UNITS, width)

    def forward(self, leaf: Tensor) -> Tensor:
        grid = self._axes.channels_last(leaf)
        if any(self._padding):
            grid = functional.pad(grid, self._padding)
        patches = grid.reshape(-1, *self._shape).permute(0, 1, 4, 2, 5, 3, 6, 7)
        hidden = self.standardise.through(self.patch, patches.reshape(-1, self.patch.in_features))
        hidden = self.cell(hidden.relu_().view(-1, self.cell.in_features))
        return self.linear(hidden.relu_().view(len(leaf), -1))


class TileEncoder(nn.Module):
    """For a small grid of bytes, which are often symbols whose declared range says nothing.

    Each value of each channel has a code of its own, beside a part that grows with the value.
    """

    def __init__(self, axes: Axes, width: int) -> None:
        super().__init__()
        self._axes, (rows, columns, channels) = axes, axes.shape
        size = _TILE_UNITS
        self.codes = nn.Parameter(0.5 * torch.randn(channels * _BYTE_VALUES, size))
        self.slopes = nn.Parameter(torch.randn(channels, size))
        self.linear = nn.Linear(rows * columns * size, width)

    def forward(self, leaf: Tensor) -> Tensor:
        values = torch.linspace(0, 4, _BYTE_VALUES, device=leaf.device)[:, None]
        tables = self.codes.unflatten(0, (-1, _BYTE_VALUES)) + values * self.slopes[:, None]
        channels = self._axes.channels_last(leaf).flatten(0, 2).T.contiguous().long()
        first, *others = map(torch.index_select, tables, [0] * len(tables), channels)
        for codes in others:
            first += codes
        return self.linear(first.relu_().view(len(leaf), -1))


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
