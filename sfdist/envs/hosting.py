"""An environment as an agent meets it that took its spaces from a data set.

Parts of an observation are matched by name, and actions by the numbers that they stand for.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError
from sfdist.data.actions import BoxActions, FactoredActions
from sfdist.data.masks import checked_mask
from sfdist.data.spaces import bounds, is_integer
from sfdist.data.transitions import EnvSpec


def obstacle(env: EnvSpec, agent: EnvSpec) -> str | None:
    """Why the agent cannot act in this environment, if it cannot."""
    ours, theirs = env.observations, agent.observations
    leaves = dict(zip(ours.names, ours.leaves, strict=True))
    pairs = zip(theirs.names, theirs.leaves, strict=True)
    if sorted(ours.names) != sorted(theirs.names) or not all(
        _fills(leaves[n], x) for n, x in pairs
    ):
        return f"observation_space: {ours.space!s:.200}, not {theirs.space!s:.200}"
    space, used = env.actions.space, agent.actions.space
    is_roundable = not is_integer(space) or not (np.array(bounds(used)) % 1).any()
    if _sides(space) != _sides(used) or not (_holds(space, used) and is_roundable):
        return f"action_space: {space!s:.200}, which does not hold {used!s:.200}"
    if env.action_mask and isinstance(agent.actions, BoxActions):
        return "action_mask: it cannot apply, as the data's actions were read as continuous"
    return None


class Guest:
    """Translates between the two. There must be no `obstacle`."""

    def __init__(self, env: EnvSpec, agent: EnvSpec) -> None:
        self._own, self.actions = env.actions, agent.actions
        masked = agent.observations.with_mask(agent.actions.size if env.action_mask else 0)
        self.spec = replace(env, observations=masked, actions=agent.actions)
        self.layout = masked.reading(env.observations)
        self._flags = self._flags_of_choices() if env.action_mask else None

    def to_env(self, action: Any) -> Any:
        space, values = self._own.space, np.asarray(self.actions.one_to_env(action))
        values = values.round() if is_integer(space) else values.clip(*self._bounds(values))
        values = values.astype(space.dtype).reshape(space.shape or ())
        return int(values) if isinstance(space, spaces.Discrete) else values

    def mask(self, given: Any) -> np.ndarray:
        mask = np.all(checked_mask(self._own, given)[self._flags], axis=1)
        if not self.actions.leave_a_choice(mask[None]):
            raise InputError("allows only actions that the agent's data never took")
        return mask

    def _bounds(self, like: np.ndarray) -> list[np.ndarray]:
        return [end.reshape(like.shape) for end in bounds(self._own.space)]

    def _flags_of_choices(self) -> np.ndarray:
        """For each of the agent's choices, the environment's flags that must be set."""
        actions = self.actions
        if not isinstance(actions, FactoredActions):
            values = actions.to_env(np.arange(actions.size)).reshape(actions.size, -1)
            return self._own.from_env(values).reshape(actions.size, -1)
        firsts = self._own.from_env(actions.to_env(actions.zeros(1)).reshape(1, -1))[0]
        return (np.arange(actions.size) + np.repeat(firsts - actions.offsets, actions.sizes))[
            :, None
        ]


def _fills(leaf: spaces.Space[Any], seen: spaces.Space[Any]) -> bool:
    """A Box's bounds are often left, and those of a float that was seen say nothing."""
    has_ranges = not isinstance(leaf, spaces.Box) and is_integer(seen) and _sides(seen) == []
    return _sides(leaf) == _sides(seen) and (not has_ranges or _holds(leaf, seen))


def _holds(space: spaces.Space[Any], inner: spaces.Space[Any]) -> bool:
    (low, high), (least, most) = ([end.ravel() for end in bounds(each)] for each in (space, inner))
    slack = 0 if is_integer(space) else 1e-5 * (high - low)  # data is often rounded to float32
    return bool((low - slack <= least).all() and (most <= high + slack).all())


def _sides(space: spaces.Space[Any]) -> list[int]:
    return [side for side in space.shape or () if side != 1]
