"""The spaces that stored steps imply, where neither the files nor an environment declare any."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.data.sets.ranges import Range
from sfdist.data.spaces import MOST_BOX_LEVELS, MOST_CODED_ENTRIES, MOST_CODES

_FEWEST_PIXELS = 1024  # so many bytes are a picture, however dark
_MOST_FLOAT_LEVELS = 16  # that the encoder of floats tells apart
_STEPS_PER_VALUE = 10  # with fewer, several large whole numbers are taken for quantities


def observation_space(leaves: dict[str, Range], steps: int) -> spaces.Space[Any]:
    """Keys that count from 0 are the places of a tuple."""
    if "" in leaves:
        return _leaf(leaves[""], steps)
    branches: dict[str, dict[str, Range]] = {}
    for path, leaf in leaves.items():
        key = path.split(".")[1]
        branches.setdefault(key, {})[path.removeprefix(f".{key}")] = leaf
    parts = {key: observation_space(branch, steps) for key, branch in sorted(branches.items())}
    places = [str(place) for place in range(len(parts))]
    return spaces.Tuple(map(parts.get, places)) if set(parts) == set(places) else spaces.Dict(parts)  # type: ignore[arg-type]


def action_space(found: Range) -> spaces.Space[Any]:
    """Whole numbers from 0 up are choices, even if they were saved as floats."""
    if found.is_whole and found.low.min() >= 0:
        if found.low.size == 1:
            return spaces.Discrete(int(found.high.item()) + 1)
        if found.high.max() < MOST_BOX_LEVELS:
            return spaces.MultiDiscrete(found.high.astype(np.int64) + 1)
    dtype = np.float32 if found.low.dtype.kind == "f" else np.int64
    low, high = (np.atleast_1d(end).astype(dtype) for end in (found.low, found.high))
    return spaces.Box(low, high, dtype=dtype)


def _leaf(found: Range, steps: int) -> spaces.Space[Any]:
    shape, dtype = found.low.shape, found.low.dtype
    if _is_large_index(found, steps):
        low, high = (end.astype(np.int64) for end in (found.low, found.high))
        if not shape:
            return spaces.Discrete(int(high - low) + 1, start=int(low))
        return spaces.MultiDiscrete(high - low + 1, start=low)
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype == np.uint8 and found.low.size >= _FEWEST_PIXELS:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(int(found.low.min()), int(found.high.max()), shape, dtype.type)


def _is_large_index(found: Range, steps: int) -> bool:
    """One with more values than the encoder of a Box would give a code each."""
    low, high = (end.astype(np.float64) for end in (found.low, found.high))
    is_flat = low.ndim < 2 and low.size <= MOST_CODED_ENTRIES
    if not (found.is_whole and is_flat and np.abs([low, high]).max() < 2**53):
        return False
    levels = high - low + 1
    most_coded = _MOST_FLOAT_LEVELS if found.low.dtype.kind == "f" else MOST_BOX_LEVELS
    is_repeated = low.size == 1 or levels.max() * _STEPS_PER_VALUE <= steps
    is_large = high.max() - low.min() >= most_coded
    return bool(is_large and is_repeated and levels.sum() <= MOST_CODES)
