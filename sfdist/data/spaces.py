"""Gymnasium spaces: their bounds, and their form in a checkpoint."""

import json
from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError

LEAF_TYPES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# An encoder gives each value of an index a code, within these limits.
MOST_BOX_LEVELS = 128  # an integer in a Box with more values than this is a quantity
MOST_CODED_ENTRIES, MOST_CODES = 64, 100_000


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


def is_integer(leaf: spaces.Space[Any]) -> bool:
    return np.dtype(leaf.dtype).kind != "f"


def is_bytes(leaf: spaces.Space[Any]) -> bool:
    return isinstance(leaf, spaces.MultiBinary) or leaf.dtype in (np.uint8, np.bool_)


def space_to_json(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        # Pairs, since a JSON object would turn integer keys into text.
        return {
            "type": "Dict",
            "items": [[key_to_json(k), space_to_json(v)] for k, v in space.items()],
        }
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [space_to_json(item) for item in space]}
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else bounds(space)
    return {
        "type": next(kind.__name__ for kind in LEAF_TYPES if isinstance(space, kind)),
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


def key_to_json(key: Any) -> Any:
    if isinstance(key, tuple):
        return list(map(key_to_json, key))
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
