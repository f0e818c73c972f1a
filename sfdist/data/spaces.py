"""Observations of any supported Gymnasium space, as rows of one numpy record type.

A space is a tree whose leaves are arrays. A record has one field for each leaf, in the leaf's own
dtype, so a batch of any observations is one array that is stored and sent without loss.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError

_LEAF_TYPES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class ObservationLayout:
    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        found = list(_walk(space, ()))
        if not found or not all(math.prod(leaf.shape) for _, leaf in found):
            raise InputError(f"env.id: the observation space has an empty part: {space!s:.200}")
        for key in (key for path, _ in found for key in path):
            _key_to_json(key)
        self._paths = [path for path, _ in found]
        self.leaves = [leaf for _, leaf in found]
        self.fields = [f"leaf{index}" for index in range(len(found))]
        self.suffixes = ["".join(f".{key}" for key in path) for path in self._paths]
        self.dtype = np.dtype(
            [
                (field, leaf.dtype, leaf.shape)
                for field, leaf in zip(self.fields, self.leaves, strict=True)
            ]
        )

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

    def record(self, obs: Any) -> tuple[np.ndarray, ...]:
        """A copy of one observation, ready to assign to a row of `dtype`."""
        try:
            return tuple(map(_copy_leaf, self.split(obs), self.leaves))
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"the observation {obs!r:.200} does not fit the space {self.space!s:.200}: {error}"
            ) from None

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


def bounds(leaf: spaces.Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest declared value of each entry of a leaf."""
    low: Any
    high: Any
    if isinstance(leaf, spaces.Box):
        low, high = leaf.low, leaf.high
    elif isinstance(leaf, spaces.Discrete):
        low, high = leaf.start, int(leaf.start) + int(leaf.n) - 1
    elif isinstance(leaf, spaces.MultiDiscrete):
        low, high = leaf.start, np.asarray(leaf.start) + leaf.nvec - 1
    else:
        low, high = np.zeros(leaf.shape or ()), np.ones(leaf.shape or ())
    return np.asarray(low, dtype=np.float64), np.asarray(high, dtype=np.float64)


def space_to_json(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        # Pairs, since a JSON object would turn integer keys into text.
        return {
            "type": "Dict",
            "items": [[_key_to_json(k), space_to_json(v)] for k, v in space.items()],
        }
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [space_to_json(item) for item in space]}
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else bounds(space)
    return {
        "type": next(kind.__name__ for kind in _LEAF_TYPES if isinstance(space, kind)),
        "dtype": str(space.dtype),
        "shape": [int(side) for side in space.shape or ()],
        "low": _bound_to_json(low),
        "high": _bound_to_json(high),
    }


def space_from_json(data: dict[str, Any]) -> spaces.Space[Any]:
    if data["type"] == "Dict":
        return spaces.Dict(
            [(_key_from_json(key), space_from_json(item)) for key, item in data["items"]]
        )
    if data["type"] == "Tuple":
        return spaces.Tuple([space_from_json(item) for item in data["items"]])
    shape, dtype = tuple(data["shape"]), data["dtype"]
    low, high = (np.full(shape, np.array(data[end], dtype=dtype)) for end in ("low", "high"))
    if data["type"] == "Box":
        return spaces.Box(low, high, shape, dtype)
    if data["type"] == "Discrete":
        return spaces.Discrete(int(high - low) + 1, start=int(low), dtype=dtype)
    if data["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, dtype=dtype, start=low)
    return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)


def _key_to_json(key: Any) -> Any:
    if isinstance(key, tuple):
        return list(map(_key_to_json, key))
    stored = key.item() if isinstance(key, np.generic) else key
    if isinstance(stored, str | int | float | None):
        stored = json.loads(json.dumps(stored))  # an enum of integers or text becomes its value
        if stored in {key}:
            return stored
    raise InputError(
        f"env.id: the observation has the key {key!r:.80}, which a checkpoint cannot hold; "
        "use text, numbers or tuples of them"
    )


def _key_from_json(stored: Any) -> Any:
    return tuple(map(_key_from_json, stored)) if isinstance(stored, list) else stored


def _bound_to_json(bound: np.ndarray) -> Any:
    """One value where all entries agree, as in an image. JSON has no infinity, so that is text."""
    if (bound == bound.flat[0]).all():
        bound = np.asarray(bound.flat[0])
    return (bound if np.isfinite(bound).all() else bound.astype(str)).tolist()


def _walk(space: spaces.Space[Any], path: Sequence[Any]) -> Iterator[tuple[Sequence[Any], Any]]:
    if isinstance(space, _LEAF_TYPES):
        yield path, space
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, item in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _walk(item, (*path, key))
    else:
        raise InputError(
            f"env.id: {type(space).__name__} observations are not supported; use Box, Discrete, "
            "MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
        )


def _fill(space: spaces.Space[Any], leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _fill(item, leaves) for key, item in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_fill(item, leaves) for item in space)
    return next(leaves)


def _copy_leaf(value: Any, leaf: spaces.Space[Any]) -> np.ndarray:
    given = np.asarray(value)
    copy = given.astype(leaf.dtype)
    if copy.dtype != given.dtype and copy.dtype.kind != "f" and (copy != given).any():
        raise ValueError(f"its values change when stored as {leaf.dtype}")
    if copy.shape == leaf.shape:
        return copy
    if copy.squeeze().shape != tuple(side for side in leaf.shape or () if side != 1):
        raise ValueError(f"its shape is {copy.shape}, not {leaf.shape}")
    return copy.reshape(leaf.shape or ())
