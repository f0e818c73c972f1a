"""Environments that play a fixed list of episodes for an EnvRunner.

Asked for n episodes, an EnvRunner returns the first n that end, which favours short ones. So its
environments here share one queue of seeded episodes and idle when it is empty: the n that end are
the n that were queued.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from sfdist.agent.tasks import unit
from sfdist.base.errors import SfdistError
from sfdist.base.seeding import GlobalRandomness
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.adapter import Record
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.suite import Attempt
from sfdist.rllib.module import action_space, observation_space


@dataclass(frozen=True)
class Ticket:
    place: tuple[int, int]  # the task's index and the episode's
    attempt: Attempt
    reset_seed: int


@dataclass
class EpisodeQueue:
    waiting: deque[Ticket] = field(default_factory=deque)
    # Kept for the evaluator to raise: RLlib would print it once more and wrap it.
    failure: SfdistError | None = None
    steps: int | None = None  # played since it was filled; None between two fillings
    # From an episode's first observation and its `w`, the `w` to show in its place.
    commit: Callable[[Record, np.ndarray], np.ndarray] | None = None


class QueuedEpisodes(gym.Env[dict[str, Any], int]):
    """Shows `w` beside each observation and pays the task's scalar reward."""

    def __init__(self, factory: EnvFactory, spec: EnvSpec, dim: int, queue: EpisodeQueue) -> None:
        self.observation_space = observation_space(spec, dim)
        self.action_space = action_space(spec)
        self._queue = queue
        self._randomness = GlobalRandomness(0)
        self._env = factory.make()
        self._env.num_cumulants = spec.num_cumulants
        self._ticket: Ticket | None = None
        self._w = np.zeros(dim, np.float32)
        self._obs: Record = tuple(
            np.zeros(leaf.shape or (), leaf.dtype) for leaf in spec.observations.leaves
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._ticket = ticket = self._queue.waiting.popleft() if self._queue.waiting else None
        if ticket is not None:
            self._w = unit(ticket.attempt.w).astype(np.float32)
            self._randomness = GlobalRandomness(ticket.reset_seed)
            try:
                with self._randomness.active():
                    self._obs = self._env.reset(ticket.reset_seed)
                if self._queue.commit:
                    self._w = self._queue.commit(self._obs, self._w)
            except SfdistError as error:
                self._queue.failure = self._queue.failure or error
        return self._observation(), {"place": ticket.place} if ticket else {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._queue.steps = (self._queue.steps or 0) + 1
        if self._ticket is None or self._queue.failure:
            return self._observation(), 0.0, False, self._queue.failure is not None, {}
        action -= self._env.first_action
        try:
            with self._randomness.active():
                step = self._env.step(action)
                both = np.array([self._obs, step.obs], self._env.layout.dtype)
                row = Transitions.of_steps(
                    both[:1], np.array([action], np.int64), both[1:], step.cumulants[None]
                )
                reward = float(self._ticket.attempt.pay(row)[0])
        except SfdistError as error:
            self._queue.failure = error
            return self._observation(), 0.0, False, True, {}
        self._obs = step.obs
        info = {"cumulants": step.cumulants}
        return self._observation(), reward, step.terminated, step.truncated, info

    def close(self) -> None:
        self._env.close()

    def _observation(self) -> dict[str, Any]:
        return {"observation": self._env.layout.join(self._obs), "w": self._w}
