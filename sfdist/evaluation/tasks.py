"""A test task is a way to put a reward on steps: by weights, a goal, a function or examples."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from sfdist.base import plugins
from sfdist.base.errors import InputError, user_code_failed
from sfdist.data.spaces import ObservationLayout
from sfdist.data.steps import require_in_space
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
    """Pays 1 for each step that ends in this observation."""

    label: str
    record: np.ndarray

    def rewards(self, rows: Transitions) -> np.ndarray:
        return (rows.next_obs == self.record).astype(np.float64)


class FunctionTask:
    """A user's `reward(obs, action, next_obs)`."""

    def __init__(self, path: str, env: EnvSpec) -> None:
        self.label, self._env = path, env
        self._function = plugins.resolve(path, "evaluation.reward")

    def rewards(self, rows: Transitions) -> np.ndarray:
        unpack, actions = self._env.observations.unpack, rows.action + self._env.first_action
        steps = zip(unpack(rows.obs), actions.tolist(), unpack(rows.next_obs), strict=True)
        return np.array([self._reward(*step) for step in steps])

    def _reward(self, *step: Any) -> float:
        try:
            given = self._function(*step)
        except Exception as error:
            raise user_code_failed(f"evaluation.reward={self.label}", error) from None
        value = np.asarray(given)
        if value.size != 1 or value.dtype.kind not in "biuf" or not math.isfinite(value.item()):
            raise InputError(
                f"evaluation.reward: {self.label} must return one finite number, but gave "
                f"{given!r:.100} for {step!r:.200}"
            )
        return float(value.item())


def goal_tasks(goals: Any, layout: ObservationLayout) -> list[GoalTask]:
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
    return [GoalTask(f"goal {goal}", records[i : i + 1]) for i, goal in enumerate(goals)]
