"""Actions as the agent holds them, and as the environment takes them."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError
from sfdist.data.spaces import space_from_json, space_to_json

_MOST_ACTIONS, _MOST_ENTRIES = 1_000_000, 10_000
_ROUNDING = 1e-5  # of half a range


class Actions(ABC):
    """Everywhere inside, a batch of actions is an array [batch, *shape] of `dtype`."""

    space: spaces.Space[Any]  # the environment's
    inner_space: spaces.Space[Any]
    size: int  # the number of choices, or of entries
    shape: tuple[int, ...]
    dtype: np.dtype
    stored_dtype: np.dtype  # in the replay

    def zeros(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.shape), self.dtype)

    @abstractmethod
    def random(self, rng: np.random.Generator, count: int) -> np.ndarray: ...

    @abstractmethod
    def examples(self) -> np.ndarray:
        """Some that stand for the whole space, the same every time."""

    @abstractmethod
    def to_env(self, actions: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def one_to_env(self, action: Any) -> Any: ...

    @abstractmethod
    def from_env(self, given: np.ndarray) -> np.ndarray:
        """From a user's finite numbers [batch, entries]. Refuses any outside the space."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...


class DiscreteActions(Actions):
    """Counted from zero."""

    shape, dtype = (), np.dtype(np.int64)

    def __init__(self, size: int, first: int = 0) -> None:
        if size > _MOST_ACTIONS:
            raise InputError(f"has more than the limit of {_MOST_ACTIONS:,} actions")
        self.size, self._first, self.stored_dtype = size, first, np.min_scalar_type(size)
        self.space, self.inner_space = spaces.Discrete(size, start=first), spaces.Discrete(size)

    def __str__(self) -> str:
        return f"{self.size} actions"

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.size, size=count)

    def examples(self) -> np.ndarray:
        return np.arange(self.size)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return actions + self._first

    def one_to_env(self, action: Any) -> int:
        return self._first + int(action)

    def from_env(self, given: np.ndarray) -> np.ndarray:
        actions = given[:, 0] - self._first
        for row in np.flatnonzero(~np.isin(actions, np.arange(self.size)))[:1]:
            raise InputError(
                f"action[{row}] is {given[row, 0]:g}, but the environment's actions "
                f"are {self._first} to {self._first + self.size - 1}"
            )
        return actions.astype(np.int64)

    def to_json(self) -> dict[str, Any]:
        return {"num_actions": self.size, "first_action": self._first}


class BoxActions(Actions):
    """Flat, with each entry's bounds at -1 and 1."""

    space: spaces.Box
    dtype = stored_dtype = np.dtype(np.float32)

    def __init__(self, space: spaces.Box) -> None:
        self._low, self._high = (end.astype(np.float64).ravel() for end in (space.low, space.high))
        # Some environments write the largest float where they mean no bound.
        if not space.is_bounded() or np.abs([self._low, self._high]).max(initial=0) > 1e30:
            raise InputError(
                f"has actions with no finite bounds, {space!s:.200}. Register it inside "
                "gymnasium.wrappers.TransformAction(env, lambda a: a, "
                f"Box(LOW, HIGH, {space.shape}, np.{space.dtype})), as docs/continuous.md shows"
            )
        self.space, self.size, self.shape = space, math.prod(space.shape), self._low.shape
        if not 0 < self.size <= _MOST_ENTRIES:
            raise InputError(f"has actions of {self.size:,} entries, not 1 to {_MOST_ENTRIES:,}")
        self._middle, self._half = (self._high + self._low) / 2, (self._high - self._low) / 2
        self.inner_space = spaces.Box(-1, 1, self.shape)

    def __str__(self) -> str:
        return f"continuous actions of size {self.size}"

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def examples(self) -> np.ndarray:
        return self.random(np.random.default_rng(0), 16)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        scaled = (self._middle + self._half * actions).clip(self._low, self._high)
        if np.dtype(self.space.dtype).kind != "f":
            scaled = scaled.round()
        return scaled.astype(self.space.dtype).reshape(len(actions), *self.space.shape)

    def one_to_env(self, action: Any) -> np.ndarray:
        return self.to_env(np.array([action], np.float32))[0, ...]

    def from_env(self, given: np.ndarray) -> np.ndarray:
        is_outside = np.abs(given - self._middle) > self._half * (1 + _ROUNDING)
        if np.dtype(self.space.dtype).kind != "f":
            is_outside |= given != given.round()
        for row in np.flatnonzero(is_outside.any(1))[:1]:
            raise InputError(f"action[{row}] is {given[row]!s:.200}, outside {self.space!s:.200}")
        scaled = (given - self._middle) / np.where(self._half > 0, self._half, 1)
        return scaled.clip(-1, 1).astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        return {"action_space": space_to_json(self.space)}


def actions_of(space: spaces.Space[Any]) -> Actions:
    """A refusal's text follows the environment's name."""
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    raise InputError(f"has composite actions, {space}; sfdist needs a Discrete or Box action space")


def actions_from_json(data: dict[str, Any]) -> Actions:
    if "action_space" in data:
        return actions_of(space_from_json(data["action_space"]))
    return DiscreteActions(data["num_actions"], data["first_action"])
