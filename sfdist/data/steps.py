"""Steps as users hand them in, checked and packed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sfdist.base.errors import InputError
from sfdist.data.spaces import ObservationLayout
from sfdist.data.transitions import EnvSpec, Transitions


def checked_records(env: EnvSpec, observations: Iterable[Any]) -> np.ndarray:
    if not np.iterable(observations):
        raise InputError(f"observations must be a sequence, one a step, not {observations!r:.80}")
    records = env.observations.pack(observations)
    if not env.observations.all_finite(records):
        raise InputError("the observation holds a NaN or infinity")
    return records


def require_in_space(layout: ObservationLayout, records: np.ndarray, name: str) -> None:
    """An index beyond a Discrete space would be read as its nearest end."""
    if isinstance(space := layout.space, spaces.Discrete):
        indices, first = records[layout.fields[0]], int(space.start)
        for index in indices[(indices < first) | (indices >= first + int(space.n))][:1]:
            raise InputError(f"{name}: {index} is not in {space}")


def checked_steps(
    env: EnvSpec, obs: Iterable[Any], action: ArrayLike, next_obs: Iterable[Any]
) -> Transitions:
    before, after = checked_records(env, obs), checked_records(env, next_obs)
    require_in_space(env.observations, before, "obs")
    require_in_space(env.observations, after, "next_obs")
    actions = checked_column(action, "action", len(before)) - env.first_action
    if len(after) != len(before):
        raise InputError(f"next_obs has {len(after)} rows, but obs has {len(before)}")
    for row in np.flatnonzero(~np.isin(actions, np.arange(env.num_actions)))[:1]:
        raise InputError(
            f"action[{row}] is {actions[row] + env.first_action:g}, but the environment's actions "
            f"are {env.first_action} to {env.first_action + env.num_actions - 1}"
        )
    cumulants = np.zeros((len(before), env.num_cumulants), np.float32)
    return Transitions.of_steps(before, actions.astype(np.int64), after, cumulants)


def checked_column(values: ArrayLike, name: str, rows: int) -> np.ndarray:
    """One finite number a step, as [rows] or [rows, 1]."""
    if not rows:
        raise InputError("there are no steps to infer a task from")
    try:
        column = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {rows} finite numbers, one a step") from None
    if column.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} must be {rows} finite numbers, one a step, not of shape {list(column.shape)}"
        )
    for row in np.flatnonzero(~np.isfinite(column))[:1]:
        raise InputError(f"{name}[{row}] is NaN or infinite")
    return column.reshape(rows)
