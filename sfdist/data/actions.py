"""Actions as the agent holds them, and as the environment takes them."""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError
from sfdist.data.spaces import bounds, space_from_json, space_to_json

_MOST_ACTIONS, _MOST_ENTRIES = 1_000_000, 10_000
_MOST_ENUMERATED = 256  # joint actions; each needs samples of its own
_ROUNDING = 1e-5  # of half a range


class Actions(ABC):
    """Everywhere inside, a batch of actions is an array [batch, *shape] of `dtype`."""

    space: spaces.Space[Any]  # the environment's
    inner_space: spaces.Space[Any]
    size: int  # the number of choices, which a mask has too, or of a Box's entries
    shape: tuple[int, ...]
    dtype: np.dtype
    stored_dtype: np.dtype  # in the replay

    def zeros(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.shape), self.dtype)

    @abstractmethod
    def random(self, rng: np.random.Generator, count: int) -> np.ndarray: ...

    def random_legal(
        self, rng: np.random.Generator, count: int, masks: np.ndarray | None
    ) -> np.ndarray:
        """masks: [count, size]"""
        if masks is None:
            return self.random(rng, count)
        return self.best(masks * (1 + rng.random(masks.shape)))

    def best(self, scores: np.ndarray) -> np.ndarray:
        """From a score for each choice, [batch, size]."""
        return scores.argmax(1)

    def are_legal(self, actions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return np.all(np.take_along_axis(masks, actions.reshape(len(masks), -1), 1), axis=1)

    def leave_a_choice(self, masks: np.ndarray) -> bool:
        return bool(masks.any(1).all())

    def masks_from_env(self, parts: list[np.ndarray]) -> np.ndarray:
        """From flags [batch, any], in one array or one for each dimension -> [batch, size]"""
        flags = np.hstack(parts)
        if flags.shape[1] != self.size:
            raise InputError(f"has {flags.shape[1]} flags, but there are {self}")
        return flags

    def examples(self) -> np.ndarray:
        """Some that stand for the whole space, the same every time."""
        return self.random(np.random.default_rng(0), 16)

    @abstractmethod
    def to_env(self, actions: np.ndarray) -> np.ndarray: ...

    def one_to_env(self, action: Any) -> Any:
        return self.to_env(np.array([action], self.dtype))[0, ...]

    @abstractmethod
    def from_env(self, given: np.ndarray) -> np.ndarray:
        """From a user's finite numbers [batch, entries]. Refuses any outside the space."""

    def to_json(self) -> dict[str, Any]:
        return {"action_space": space_to_json(self.space)}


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

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        scaled = (self._middle + self._half * actions).clip(self._low, self._high)
        if np.dtype(self.space.dtype).kind != "f":
            scaled = scaled.round()
        return scaled.astype(self.space.dtype).reshape(len(actions), *self.space.shape)

    def from_env(self, given: np.ndarray) -> np.ndarray:
        is_outside = np.abs(given - self._middle) > self._half * (1 + _ROUNDING)
        if np.dtype(self.space.dtype).kind != "f":
            is_outside |= given != given.round()
        for row in np.flatnonzero(is_outside.any(1))[:1]:
            raise InputError(f"action[{row}] is {given[row]!s:.200}, outside {self.space!s:.200}")
        scaled = (given - self._middle) / np.where(self._half > 0, self._half, 1)
        return scaled.clip(-1, 1).astype(np.float32)


class JointActions(Actions):
    """A MultiDiscrete or MultiBinary space: one value in each of several dimensions."""

    dtype = np.dtype(np.int64)

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space, self.sizes = space, _sizes(space)
        self._first = bounds(space)[0].ravel().astype(np.int64)
        self.offsets = np.cumsum(self.sizes) - self.sizes  # of each dimension, among all values

    @abstractmethod
    def _values(self, actions: np.ndarray) -> np.ndarray:
        """-> [batch, dimensions], each counted from zero"""

    @abstractmethod
    def _of_values(self, values: np.ndarray) -> np.ndarray: ...

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._of_values(rng.integers(self.sizes, size=(count, len(self.sizes))))

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        values = (self._values(actions) + self._first).astype(self.space.dtype)
        return values.reshape(len(actions), *self.space.shape or ())

    def from_env(self, given: np.ndarray) -> np.ndarray:
        values = given - self._first
        is_outside = (values < 0) | (values >= self.sizes) | (values != values.round())
        for row in np.flatnonzero(is_outside.any(1))[:1]:
            raise InputError(f"action[{row}] is {given[row]!s:.200}, outside {self.space!s:.200}")
        return self._of_values(values.astype(np.int64))

    def _value_flags(self, parts: list[np.ndarray]) -> np.ndarray:
        lengths = [part.shape[1] for part in parts]
        if lengths not in (self.sizes, [sum(self.sizes)]):
            raise InputError(
                f"has {' + '.join(map(str, lengths)):.80} flags, but needs one for each value of "
                f"each dimension, so {' + '.join(map(str, self.sizes)):.80}"
            )
        return np.hstack(parts)


class EnumeratedActions(JointActions):
    """Each combination is one choice, counted with the last dimension fastest."""

    shape = ()

    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__(space)
        self._table = np.array(list(itertools.product(*map(range, self.sizes))))
        self.size, self.flags_of_choices = len(self._table), self._table + self.offsets
        self.inner_space, self.stored_dtype = spaces.Discrete(self.size), np.dtype(np.uint8)

    def __str__(self) -> str:
        return f"{self.size} joint actions"

    def examples(self) -> np.ndarray:
        return np.arange(self.size)

    def masks_from_env(self, parts: list[np.ndarray]) -> np.ndarray:
        if len(parts) > 1 or parts[0].shape[1] != self.size:
            return np.all(self._value_flags(parts)[:, self.flags_of_choices], axis=2)
        if len(self.sizes) > 1 and sum(self.sizes) == self.size:
            raise InputError(
                f"has {self.size} flags, which could be for the combinations or for each "
                "dimension's values. Give a tuple with an array for each dimension"
            )
        return parts[0]

    def _values(self, actions: np.ndarray) -> np.ndarray:
        return self._table[actions]

    def _of_values(self, values: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(values.T), self.sizes)


class FactoredActions(JointActions):
    """Each value of each dimension is one choice, and an action lists one for every dimension."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__(space)
        self.size, self.shape = sum(self.sizes), (len(self.sizes),)
        if len(self.sizes) * max(self.sizes) > _MOST_ACTIONS:
            raise InputError(f"has more than the limit of {_MOST_ACTIONS:,} values of its actions")
        self.inner_space = spaces.MultiDiscrete(self.sizes, start=self.offsets.tolist())
        self.stored_dtype = np.min_scalar_type(self.size)
        # As [dimensions, the most values]. A shorter dimension repeats its first as padding.
        self.is_value = np.arange(max(self.sizes)) < np.c_[self.sizes]
        self.choices = self.offsets[:, None] + np.arange(max(self.sizes)) * self.is_value

    def __str__(self) -> str:
        return f"actions factored into {len(self.sizes)} dimensions"

    def zeros(self, count: int) -> np.ndarray:
        return np.tile(self.offsets, (count, 1))

    def best(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, self.choices].argmax(2) + self.offsets

    def leave_a_choice(self, masks: np.ndarray) -> bool:
        return bool(masks[:, self.choices].any(2).all())

    def masks_from_env(self, parts: list[np.ndarray]) -> np.ndarray:
        return self._value_flags(parts)

    def _values(self, actions: np.ndarray) -> np.ndarray:
        return actions - self.offsets

    def _of_values(self, values: np.ndarray) -> np.ndarray:
        return values + self.offsets


def _sizes(space: spaces.Space[Any]) -> list[int]:
    low, high = bounds(space)
    return (high - low + 1).astype(np.int64).ravel().tolist()


def actions_of(space: spaces.Space[Any]) -> Actions:
    """A refusal's text follows the environment's name."""
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary) and _sizes(space):
        is_small = math.prod(_sizes(space)) <= _MOST_ENUMERATED
        return (EnumeratedActions if is_small else FactoredActions)(space)
    raise InputError(
        f"has the actions {space!s:.200}; sfdist needs a Discrete, MultiDiscrete, MultiBinary or "
        "Box action space"
    )


def actions_from_json(data: dict[str, Any]) -> Actions:
    if "action_space" in data:
        return actions_of(space_from_json(data["action_space"]))
    return DiscreteActions(data["num_actions"], data["first_action"])
