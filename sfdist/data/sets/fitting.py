"""Stored steps in the spaces of a run. A value that those cannot hold is refused."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError
from sfdist.data.actions import Actions
from sfdist.data.observations import ObservationLayout
from sfdist.data.sets.ends.reading import Fate
from sfdist.data.sets.table import Column, Leaves, Rows
from sfdist.data.spaces import bounds, is_integer
from sfdist.data.transitions import EnvSpec, Transitions

_ROUNDING = 1e-5  # of the range of an action


def fitted(rows: Rows, fates: np.ndarray, spec: EnvSpec, has_rewards: bool) -> Transitions:
    """Tasks, and rewards unless asked for, are 0."""
    steps, layout = Transitions.empty(spec, len(rows)), spec.observations
    steps.obs[:] = steps.next_obs[:] = records_of(rows.obs, layout)
    is_seen = fates != Fate.TERMINATES_UNSEEN
    steps.next_obs[is_seen] = records_of(rows[is_seen].next_obs, layout)
    steps.action[:] = _actions(rows.action, spec.actions)
    if has_rewards and rows.reward:
        steps.cumulants[:] = as_type(rows.reward, (spec.num_cumulants,), np.float32)
    steps.terminated[:], steps.truncated[:] = fates >= Fate.TERMINATES, fates == Fate.CUT
    return steps


def flattening_hint(layout: ObservationLayout) -> str:
    """For flat data and an environment whose observations have several parts."""
    keys = ", ".join(suffix[1:] for suffix in layout.suffixes)
    return (
        "env.wrappers=[gymnasium.wrappers:FlattenObservation] lays its keys out in the order "
        f"{keys:.200}. If the data's columns have another order, write a wrapper that keeps it"
    )


def records_of(leaves: Leaves, layout: ObservationLayout) -> np.ndarray:
    if sorted(leaves) != sorted(layout.names):
        found = ", ".join(column.name for column in leaves.values())
        hint = f". The data are flat, and {flattening_hint(layout)}" * ("" in leaves)
        raise InputError(f"{found:.200} cannot fill {layout.space!s:.200}{hint}")
    records = np.zeros(len(leaves[layout.names[0]]), layout.dtype)
    for field, name, leaf in zip(layout.fields, layout.names, layout.leaves, strict=True):
        records[field] = values = as_type(leaves[name], leaf.shape, leaf.dtype)
        # Environments often leave the bounds that they declare for a Box.
        if not isinstance(leaf, spaces.Box):
            low, high = bounds(leaf)
            leaves[name].refuse((values < low) | (values > high), f"is outside {leaf!s:.200}")
    return records


def _actions(column: Column, actions: Actions) -> np.ndarray:
    space = actions.space
    values, (low, high) = as_type(column, space.shape or (), space.dtype), bounds(space)
    slack = 0 if is_integer(space) else _ROUNDING * (high - low)
    column.refuse((values < low - slack) | (values > high + slack), f"is outside {space!s:.200}")
    return actions.from_env(values.clip(low, high).reshape(len(values), -1))


def as_type(column: Column, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    require_shape(column, shape)
    given = column.values().reshape(len(column), *shape)
    if given.dtype == dtype:
        return given
    with np.errstate(over="ignore", invalid="ignore"):
        values = given.astype(dtype)
    is_lost = ~np.isfinite(values) if values.dtype.kind == "f" else values != given
    column.refuse(is_lost, f"cannot be held as {values.dtype}")
    return values


def require_shape(column: Column, shape: tuple[int, ...]) -> None:
    found = column.part.shape[1:]
    if [side for side in found if side != 1] != [side for side in shape if side != 1]:
        raise InputError(f"{column.name} has rows of shape {found}, where {shape} is expected")
