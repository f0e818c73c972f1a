"""A test task is a way to put a reward on steps: by weights, a goal, a function or examples."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from sfdist.agent.inference import checked_column, checked_steps, require_in_space, rewards_by
from sfdist.base import plugins
from sfdist.base.errors import InputError
from sfdist.data.observations import MASK, ObservationLayout
from sfdist.data.spaces import bounds
from sfdist.data.transitions import EnvSpec, Transitions

_MOST_GOALS = 2000


class Task(Protocol):
    @property
    def label(self) -> Any:
        """How results name it."""

    def rewards(self, rows: Transitions) -> np.ndarray: ...


@dataclass(frozen=True)
class WeightedTask:
    weights: np.ndarray

    @property
    def label(self) -> list[float]:
        return self.weights.tolist()

    def rewards(self, rows: Transitions) -> np.ndarray:
        return rows.cumulants @ self.weights


@dataclass(frozen=True)
class GoalTask:
    """Pays 1 for each step that ends in this observation, or with its floats near enough."""

    label: str
    record: np.ndarray
    tolerances: dict[str, np.ndarray]  # for each entry, by the field of its leaf

    def rewards(self, rows: Transitions) -> np.ndarray:
        reached = np.ones(len(rows), bool)
        for name in set(self.record.dtype.names or ()) - {MASK}:
            found, goal = rows.next_obs[name], self.record[name]
            near = (
                np.abs(found - goal) <= self.tolerances[name]
                if name in self.tolerances
                else found == goal
            )
            reached &= near.reshape(len(rows), -1).all(1)
        return reached.astype(np.float64)


class FunctionTask:
    """A user's `reward(obs, action, next_obs)`."""

    def __init__(self, path: str, env: EnvSpec, key: str = "evaluation.reward") -> None:
        self.label, self._env, self._setting = path, env, f"{key}={path}"
        self._function = plugins.resolve(path, key)

    def rewards(self, rows: Transitions) -> np.ndarray:
        return rewards_by(self._function, self._setting, self._env, rows)


@dataclass(frozen=True)
class PosedTask:
    """One of an environment's own, as OGBench has them: its reset gives the start and the goal."""

    label: str
    options: dict[str, Any]  # of the reset

    def rewards(self, rows: Transitions) -> np.ndarray:
        return rows.cumulants[:, 0]


def goal_tasks(goals: Any, layout: ObservationLayout, tolerance: float = 0) -> list[GoalTask]:
    """`tolerance` is a share of a float's range, or a distance where it has no bounds."""
    space = layout.space
    if goals == "all":
        if not isinstance(space, spaces.Discrete) or int(space.n) > _MOST_GOALS:
            raise InputError(
                f"evaluation.goals: all needs a Discrete space of up to {_MOST_GOALS:,} "
                f"observations, not {space!s:.200}; list the goals instead"
            )
        goals = range(int(space.start), int(space.start) + int(space.n))
    try:
        records = layout.pack(goals)
    except InputError as error:
        raise InputError(f"evaluation.goals: {error}") from None
    require_in_space(layout, records, "evaluation.goals")
    tolerances = {}
    for name, leaf in zip(layout.fields, layout.leaves, strict=True):
        if np.dtype(leaf.dtype).kind == "f":
            low, high = bounds(leaf)
            tolerances[name] = tolerance * np.where(high - low < 1e30, high - low, 1)
    return [
        GoalTask(f"goal {goal}", records[i : i + 1], tolerances) for i, goal in enumerate(goals)
    ]


@dataclass(frozen=True)
class Examples:
    label: str
    rows: Transitions
    rewards: np.ndarray


def read_examples(path: Path, env: EnvSpec, is_learned: bool) -> Examples:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            rows = _steps(arrays, env) if is_learned else _cumulants(arrays, env)
            rewards = checked_column(_array(arrays, "reward"), "reward", len(rows))
    except OSError as error:
        raise InputError(f"evaluation.transitions: {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"evaluation.transitions: {path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(
            f"evaluation.transitions: {path}: cannot be read as arrays of numbers saved by "
            f"numpy.savez: {error}"
        ) from None
    return Examples(str(path), rows, rewards)


def _steps(arrays: Mapping[str, np.ndarray], env: EnvSpec) -> Transitions:
    def observations(name: str) -> list[Any]:
        leaves = [_array(arrays, name + suffix) for suffix in env.observations.suffixes]
        if len({len(leaf) for leaf in leaves}) > 1:
            raise InputError(f"the arrays of {name} differ in length")
        return [env.observations.join(row) for row in zip(*leaves, strict=True)]

    return checked_steps(
        env, observations("obs"), _array(arrays, "action"), observations("next_obs")
    )


def _cumulants(arrays: Mapping[str, np.ndarray], env: EnvSpec) -> Transitions:
    """Given features are the cumulants, so nothing else of a step is needed."""
    cumulants = _array(arrays, "cumulants").astype(np.float64)
    if cumulants.shape[1:] != (env.num_cumulants,) or not np.isfinite(cumulants).all():
        raise InputError(f"cumulants must be finite numbers of shape [steps, {env.num_cumulants}]")
    blank = np.zeros(len(cumulants), np.int64)
    return Transitions.of_steps(blank, blank, blank, cumulants)


def _array(arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    if name not in arrays:
        raise InputError(f"has no array {name}, only {', '.join(arrays) or 'none'}")
    if not (array := arrays[name]).ndim:
        raise InputError(f"{name} must have one row for each step")
    if array.dtype.names:
        raise InputError(f"{name} holds records, as a run's own labelled steps do, not numbers")
    return array
