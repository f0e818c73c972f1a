"""Observations of any supported Gymnasium space, as rows of one numpy record type.

A space is a tree whose leaves are arrays. A record has one field for each leaf, in the leaf's own
dtype, so a batch of any observations is one array that is stored and sent without loss.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from sfdist.base.errors import InputError
from sfdist.data.spaces import LEAF_TYPES, bounds, key_to_json

MASK = "mask"  # the field of a record that says which actions are legal there
ENCODING = 2  # the rules that pick each leaf's encoder; a saved agent keeps its own


class ObservationLayout:
    def __init__(
        self,
        space: spaces.Space[Any],
        frames: int = 0,
        mask_size: int = 0,
        encoding: int = ENCODING,
    ) -> None:
        """`frames` is the size of the environment's own frame stack, if it has one."""
        everything = [(path, _holdable(leaf)) for path, leaf in _walk(space, ())]
        found: list[Any] = [
            (path, leaf) for path, leaf in everything if isinstance(leaf, LEAF_TYPES)
        ]
        self.left_out = [
            f"{_suffix(path)[1:]} ({type(leaf).__name__})"
            for path, leaf in everything
            if not isinstance(leaf, LEAF_TYPES)
        ]
        if everything and not found:
            raise InputError(
                f"env.id: {type(everything[0][1]).__name__} observations are not supported; use "
                "Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
            )
        if not found or not all(math.prod(leaf.shape) for _, leaf in found):
            raise InputError(f"env.id: the observation space has an empty part: {space!s:.200}")
        for key in (key for path, _ in found for key in path):
            key_to_json(key)
        self.space = _mapped(space, _holdable)
        self.frames, self.mask_size, self.encoding = frames, mask_size, encoding
        self._paths = [path for path, _ in found]
        self.leaves = [leaf for _, leaf in found]
        self.fields = [f"leaf{index}" for index in range(len(found))]
        self.suffixes = list(map(_suffix, self._paths))
        self.names = [suffix.replace("/", ".") for suffix in self.suffixes]  # as files have them
        pairs = zip(self.fields, self.leaves, strict=True)
        columns: list[Any] = [(field, leaf.dtype, leaf.shape) for field, leaf in pairs]
        self.dtype = np.dtype(columns + [(MASK, bool, (mask_size,))] * bool(mask_size))

    def stacked(self, frames: int) -> "ObservationLayout":
        """Of so many observations along a new first axis."""
        return ObservationLayout(_mapped(self.space, partial(_stacked, frames)), frames)

    def with_mask(self, size: int) -> "ObservationLayout":
        return ObservationLayout(self.space, self.frames, size, self.encoding)

    def reading(self, other: "ObservationLayout") -> "ObservationLayout":
        """The same records, made from observations that have the other's structure."""
        layout = self.with_mask(self.mask_size)
        layout._paths = [other._paths[other.names.index(name)] for name in self.names]
        return layout

    def is_stack(self, leaf: spaces.Space[Any]) -> bool:
        """Whether its first axis is time. Nothing else has four."""
        shape = leaf.shape or ()
        return self.encoding > 1 and (len(shape) == 4 or shape[:1] == (self.frames,))

    def split(self, tree: Any) -> list[Any]:
        """The leaves of an observation, or of a batch that has the space's structure."""
        leaves = []
        for path in self._paths:
            node = tree
            for key in path:
                node = node[key]
            leaves.append(node)
        return leaves

    def join(self, leaves: Iterable[Any]) -> Any:
        """The inverse of `split`."""
        return _fill(self.space, iter(leaves))

    def record(self, obs: Any, mask: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """A copy of one observation, ready to assign to a row of `dtype`."""
        try:
            leaves = tuple(map(_copy_leaf, self.split(obs), self.leaves))
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"the observation {obs!r:.200} does not fit the space {self.space!s:.200}: {error}"
            ) from None
        if not self.mask_size:
            return leaves
        return *leaves, np.ones(self.mask_size, bool) if mask is None else mask

    def records(self, batch: Any, count: int) -> np.ndarray:
        """Copies of a batch that has the space's structure. Any masks allow every action."""
        records = np.ones(count, self.dtype)
        try:
            for field, value, leaf in zip(self.fields, self.split(batch), self.leaves, strict=True):
                records[field] = _copy_leaf(value, leaf, count)
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"the observations do not fit the space {self.space!s:.200}: {error}"
            ) from None
        return records

    def pack(self, observations: Iterable[Any]) -> np.ndarray:
        return np.array([self.record(obs) for obs in observations], dtype=self.dtype)

    def unpack(self, records: np.ndarray) -> Iterator[Any]:
        """Copies of the observations, as the environment gave them."""
        columns = (records[field].copy() for field in self.fields)
        return map(self.join, zip(*columns, strict=True))

    def examples(self, count: int) -> np.ndarray:
        """Records drawn from the space, the same every time."""
        space = deepcopy(self.space)
        space.seed(0)
        return self.pack(space.sample() for _ in range(count))

    def first_stray(self, records: np.ndarray) -> str | None:
        """Says so if an index lies outside its space. An encoder reads it as the nearest end."""
        for field, leaf in zip(self.fields, self.leaves, strict=True):
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                (low, high), values = bounds(leaf), records[field]
                for row in np.argwhere((values < low) | (values > high))[:1, 0]:
                    return f"{values[row]} is not in {leaf}"
        return None

    def all_finite(self, records: np.ndarray) -> bool:
        columns = (records[field] for field in self.fields)
        return all(np.isfinite(column).all() for column in columns if column.dtype.kind == "f")


def masks_of(records: np.ndarray) -> np.ndarray | None:
    return records[MASK] if MASK in (records.dtype.names or ()) else None


def _walk(space: spaces.Space[Any], path: Sequence[Any]) -> Iterator[tuple[Sequence[Any], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, item in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _walk(item, (*path, key))
    else:
        yield path, space


def _holdable(leaf: Any) -> Any:
    """torch has no float wider than float64."""
    if isinstance(leaf, spaces.Box) and np.dtype(leaf.dtype).itemsize > 8:
        return spaces.Box(leaf.low.astype(float), leaf.high.astype(float), dtype=np.float64)
    return leaf


def _suffix(path: Sequence[Any]) -> str:
    return "".join(f".{key}" for key in path)


def _mapped(space: spaces.Space[Any], change: Callable[[Any], Any]) -> spaces.Space[Any]:
    """A leaf that cannot be encoded is dropped. In a tuple it keeps its place, as an empty one."""
    if isinstance(space, spaces.Dict):
        kinds = (*LEAF_TYPES, spaces.Dict, spaces.Tuple)
        return spaces.Dict(
            [(k, _mapped(v, change)) for k, v in space.items() if isinstance(v, kinds)]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_mapped(item, change) for item in space])
    return change(space) if isinstance(space, LEAF_TYPES) else spaces.Tuple([])


def _stacked(frames: int, leaf: Any) -> spaces.Space[Any]:
    if isinstance(leaf, spaces.MultiBinary):
        return spaces.MultiBinary((frames, *leaf.shape))
    if isinstance(leaf, spaces.Box):
        return batch_space(leaf, frames)
    low, high = (np.stack([end] * frames).astype(np.int64) for end in bounds(leaf))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def _fill(space: spaces.Space[Any], leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _fill(item, leaves) for key, item in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_fill(item, leaves) for item in space)
    return next(leaves)


def _copy_leaf(value: Any, leaf: spaces.Space[Any], *batch: int) -> np.ndarray:
    given, shape = np.asarray(value), (*batch, *(leaf.shape or ()))
    copy = given.astype(leaf.dtype)
    if copy.dtype != given.dtype and copy.dtype.kind != "f" and (copy != given).any():
        raise ValueError(f"its values change when stored as {leaf.dtype}")
    if copy.shape == shape:
        return copy
    if copy.squeeze().shape != tuple(side for side in shape if side != 1):
        raise ValueError(f"its shape is {copy.shape}, not {shape}")
    return copy.reshape(shape)
