"""Stored steps and spaces: those that the steps imply, and the steps in those of a run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError
from sfdist.data.actions import Actions
from sfdist.data.observations import ObservationLayout
from sfdist.data.sets.reader import Column, Leaves, Spaces, Steps
from sfdist.data.spaces import bounds, is_integer
from sfdist.data.transitions import EnvSpec, Transitions

_FEWEST_PIXELS = 1024  # so many bytes are a picture, however dark
_ROUNDING = 1e-5  # of the range of an action


@dataclass(frozen=True)
class _Range:
    low: np.ndarray
    high: np.ndarray
    is_whole: bool

    @classmethod
    def of(cls, column: Column, earlier: Self | None) -> Self:
        values = column.values()
        low, high, is_whole = values.min(0), values.max(0), not (values % 1).any()
        if earlier is None:
            return cls(low, high, is_whole)
        _require_shape(column, earlier.low.shape)
        low, high = (end.reshape(earlier.low.shape) for end in (low, high))
        is_whole &= earlier.is_whole
        return cls(np.minimum(low, earlier.low), np.maximum(high, earlier.high), is_whole)


def implied_spaces(parts: Iterable[Steps]) -> Spaces:
    leaves, actions = dict[str, _Range](), None
    for steps in parts:
        actions = _Range.of(steps.action, actions)
        if actions.low.size == 1 and actions.low.dtype.kind == "i":
            steps.action.refuse(steps.action.values() < 0, "is negative, which needs an env.id")
        for path, column in (*steps.obs.items(), *steps.next_obs.items()):
            leaves[path] = _Range.of(column, leaves.get(path))
    if actions is None:
        raise InputError("holds no steps")
    return _tree({path: _observed(each) for path, each in leaves.items()}), _acted(actions)


def _observed(found: _Range) -> spaces.Box:
    shape, dtype = found.low.shape, found.low.dtype
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, np.promote_types(dtype, np.float32).type)
    if dtype == np.uint8 and found.low.size >= _FEWEST_PIXELS:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(int(found.low.min()), int(found.high.max()), shape, dtype.type)


def _acted(found: _Range) -> spaces.Space[Any]:
    """An index is often saved as a float."""
    if found.low.size == 1 and found.is_whole and found.low >= 0:
        return spaces.Discrete(int(found.high.item()) + 1)
    dtype = np.float32 if found.low.dtype.kind == "f" else np.int64
    low, high = (np.atleast_1d(end).astype(dtype) for end in (found.low, found.high))
    return spaces.Box(low, high, dtype=dtype)


def _tree(leaves: dict[str, spaces.Box]) -> spaces.Space[Any]:
    if "" in leaves:
        return leaves[""]
    branches: dict[str, dict[str, spaces.Box]] = {}
    for path, leaf in leaves.items():
        key = path.split(".")[1]
        branches.setdefault(key, {})[path.removeprefix(f".{key}")] = leaf
    return spaces.Dict({key: _tree(branch) for key, branch in sorted(branches.items())})


def reward_size(steps: Steps) -> int:
    return 0 if steps.reward is None else math.prod(steps.reward.array.shape[1:])


def fitted(steps: Steps, spec: EnvSpec, has_rewards: bool) -> Transitions:
    """Refuses a value that the spaces cannot hold. Tasks, and rewards unless asked for, are 0."""
    rows = Transitions.empty(spec, len(steps))
    _fill(rows.obs, steps.obs, spec.observations)
    _fill(rows.next_obs, steps.next_obs, spec.observations)
    rows.action[:] = _actions(steps.action, spec.actions)
    if has_rewards:
        if steps.reward is None:
            raise InputError(f"{steps.action.name} comes with no rewards, unlike the others")
        rows.cumulants[:] = _as(steps.reward, (spec.num_cumulants,), np.float32)
    rows.terminated[:] = steps.terminated
    rows.truncated[:] = np.append(steps.is_first[1:], True) & ~steps.terminated
    return rows


def _fill(records: np.ndarray, leaves: Leaves, layout: ObservationLayout) -> None:
    if sorted(leaves) != sorted(layout.suffixes):
        found = ", ".join(column.name for column in leaves.values())
        hint = ". If the data are flat, set env.wrappers=[gymnasium.wrappers:FlattenObservation]"
        raise InputError(f"{found:.200} cannot fill {layout.space!s:.200}{hint * ('' in leaves)}")
    for field, path, leaf in zip(layout.fields, layout.suffixes, layout.leaves, strict=True):
        records[field] = values = _as(leaves[path], leaf.shape, leaf.dtype)
        # Environments often leave the bounds that they declare for a Box.
        if not isinstance(leaf, spaces.Box):
            low, high = bounds(leaf)
            leaves[path].refuse((values < low) | (values > high), f"is outside {leaf!s:.200}")


def _actions(column: Column, actions: Actions) -> np.ndarray:
    space = actions.space
    values, (low, high) = _as(column, space.shape or (), space.dtype), bounds(space)
    slack = 0 if is_integer(space) else _ROUNDING * (high - low)
    column.refuse((values < low - slack) | (values > high + slack), f"is outside {space!s:.200}")
    return actions.from_env(values.clip(low, high).reshape(len(values), -1))


def _as(column: Column, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    _require_shape(column, shape)
    given = column.values().reshape(len(column), *shape)
    with np.errstate(over="ignore", invalid="ignore"):
        values = given.astype(dtype)
    is_lost = ~np.isfinite(values) if values.dtype.kind == "f" else values != given
    column.refuse(is_lost, f"cannot be held as {values.dtype}")
    return values


def _require_shape(column: Column, shape: tuple[int, ...]) -> None:
    found = column.array.shape[1:]
    if [side for side in found if side != 1] != [side for side in shape if side != 1]:
        raise InputError(f"{column.name} has rows of shape {found}, where {shape} is expected")
