"""Scavenger (Barreto et al. 2020): gather objects of two types, each of which a task may like."""

from typing import Any

import gymnasium as gym
import numpy as np

_SIDE, _OBJECTS, _TYPES = 11, 10, 2
_AGENT, _WALL = _TYPES, _TYPES + 1
_MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]  # up, down, left, right


class Scavenger(gym.Env[np.ndarray, int]):
    """A torus whose row 0 and column 0 are wall, seen rolled so that the agent is at (0, 0).

    The planes are the two types of object, the agent and the wall.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (_SIDE, _SIDE, _TYPES + 2), np.uint8)
        self.action_space = gym.spaces.Discrete(len(_MOVES))
        self.reward_space = gym.spaces.Box(0, 1, (_TYPES,), np.float32)
        self._view = np.zeros((_SIDE, _SIDE, _TYPES + 2), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        world = np.zeros_like(self._view)
        world[0, :, _WALL] = world[:, 0, _WALL] = 1
        free = np.argwhere(world[..., _WALL] == 0)
        cells = self.np_random.choice(free, 1 + _OBJECTS, replace=False)
        world[cells[1:, 0], cells[1:, 1], self.np_random.integers(_TYPES, size=_OBJECTS)] = 1
        self._view = np.roll(world, -cells[0], axis=(0, 1))
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        down, right = _MOVES[action]
        if not self._view[down, right, _WALL]:
            self._view = np.roll(self._view, (-down, -right), axis=(0, 1))
        collected = self._view[0, 0, :_TYPES].astype(np.float32)
        self._view[0, 0, :_TYPES] = 0
        return self._observation(), collected, False, False, {}

    def _observation(self) -> np.ndarray:
        obs = self._view.copy()
        obs[0, 0, _AGENT] = 1
        return obs
