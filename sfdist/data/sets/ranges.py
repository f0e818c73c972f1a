"""The values that stored steps span, gathered a part at a time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sfdist.data.sets.fitting import require_shape
from sfdist.data.sets.table import Column

_SAMPLED_VALUES = 2**19
_BULK = 0.05  # the share on either side that may be strays


@dataclass(frozen=True)
class Range:
    """Of each entry of an array's rows."""

    low: np.ndarray
    high: np.ndarray
    is_whole: bool

    @classmethod
    def of(cls, column: Column, earlier: Self | None) -> Self:
        values = column.values()
        is_whole = (earlier is None or earlier.is_whole) and (
            values.dtype.kind != "f" or bool((values == values.round()).all())
        )
        low, high = values.min(0), values.max(0)
        if earlier is None:
            return cls(low, high, is_whole)
        require_shape(column, earlier.low.shape)
        low, high = (end.reshape(earlier.low.shape) for end in (low, high))
        return cls(np.minimum(low, earlier.low), np.maximum(high, earlier.high), is_whole)


class UsualActions:
    """Tells an action such as -999, which no environment took, from the ends of the real ones."""

    def __init__(self, steps: int) -> None:
        self._steps, self._sample = steps, list[np.ndarray]()

    def add(self, column: Column) -> None:
        values = column.values().reshape(len(column), -1)
        self._sample.append(values[:: 1 + self._steps * values.shape[1] // _SAMPLED_VALUES].copy())

    def limits(self, gap: float) -> tuple[np.ndarray, np.ndarray]:
        """From the bulk of each entry, outwards until a gap of so many times their range."""
        values = np.concatenate(self._sample).astype(float)
        low = np.quantile(values, _BULK, axis=0, method="lower")
        high = np.quantile(values, 1 - _BULK, axis=0, method="higher")
        distances = np.abs(values - low)
        least_width = np.where(distances > 0, distances, np.inf).min(0)
        while True:
            margin = gap * np.maximum(high - low, least_width)
            inside = np.where((low - margin <= values) & (values <= high + margin), values, low)
            if (inside.min(0) == low).all() and (inside.max(0) == high).all():
                return low - margin, high + margin
            low, high = inside.min(0), inside.max(0)
