"""Encoders of flat arrays."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sfdist.base.errors import InputError
from sfdist.data.spaces import (
    MOST_BOX_LEVELS,
    MOST_CODED_ENTRIES,
    MOST_CODES,
    bounds,
    is_bytes,
    is_integer,
)
from sfdist.nets.layers import NarrowLinear, sum_of_rows
from sfdist.nets.standardiser import Standardiser

_MOST_BINNED_ENTRIES = 16
_KNOTS = 25  # evenly over three standard deviations either side


class Codes(NamedTuple):
    """For each observation, some rows of a table and the share of each: [batch, rows]."""

    table: Tensor
    rows: Tensor
    weight: Tensor | None  # None if each counts in full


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
        self.linear = (NarrowLinear if len(low) <= _MOST_BINNED_ENTRIES else nn.Linear)(
            len(low), width
        )
        is_binned = not is_integer(leaf) and len(low) <= _MOST_BINNED_ENTRIES
        self.knot_codes = nn.Parameter(0.1 * torch.randn(len(low) * _KNOTS * is_binned, width))
        levels = high - low + 1
        is_coded = levels > 2  # the value alone tells two levels apart
        if isinstance(leaf, spaces.Box):
            is_small = levels <= MOST_BOX_LEVELS
            is_coded &= is_small & is_integer(leaf) & (len(low) <= MOST_CODED_ENTRIES)
        is_flags = is_bytes(leaf) and levels.max() <= 2
        self.standardise = Standardiser(len(low), bool(is_flags or is_coded.all()))
        levels = levels[is_coded]
        if levels.sum() > MOST_CODES:
            raise InputError(
                f"network.encoder: {leaf} needs {levels.sum():,.0f} one-hot codes, but may have "
                f"{MOST_CODES:,}; split the observation into its factors or supply an encoder"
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
        return self.linear(values).add_(sum_of_rows(*codes))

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
        return values, Codes(self.codes, index, None)


class ChangesEncoder(VectorEncoder):
    """For a stack of float vectors."""

    def inputs(self, leaf: Tensor) -> tuple[Tensor, Codes | None]:
        return super().inputs(with_changes(leaf))


def with_changes(frames: Tensor) -> Tensor:
    """[batch, frames, ...] as the changes from each to the next, and then the newest.

    Frames are nearly equal, so a speed would be lost in them unless it is standardised by itself.
    """
    return torch.cat([frames.diff(dim=1), frames[:, -1:]], dim=1)
