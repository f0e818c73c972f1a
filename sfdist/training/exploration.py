"""How a collector departs from its policy. Each environment has its own epsilon."""

from collections.abc import Callable

import numpy as np

from sfdist.base.state import State
from sfdist.data.actions import Actions

_ZIPF_EXPONENT = 2.0
_NOISE_MEMORY = 0.7  # the correlation of one step's noise with the next
Greedy = Callable[[np.ndarray], np.ndarray]  # the policy's actions for these environments


class Exploration:
    """Epsilon-greedy with random actions repeated for a Zipf time (Dabney et al. 2021)."""

    seekers_share = 0.25  # of their epsilons; a burst of random actions undoes a long way

    def __init__(
        self, epsilons: np.ndarray, actions: Actions, rng: np.random.Generator, longest_repeat: int
    ) -> None:
        self._epsilons, self._actions, self._longest = epsilons, actions, longest_repeat
        self._rng = rng
        self._action = actions.zeros(len(epsilons))
        self._steps_left = np.zeros(len(epsilons), np.int64)

    @property
    def is_repeating(self) -> np.ndarray:
        return self._steps_left > 0

    def choose(self, greedy: Greedy | None, masks: np.ndarray | None = None) -> np.ndarray:
        """One action for each environment. With no policy yet, all explore."""
        if masks is not None:
            self._steps_left *= self._actions.are_legal(self._action, masks)
        chance = self._rng.random(len(self._epsilons))
        begins = (self._steps_left == 0) & ((chance < self._epsilons) | (greedy is None))
        count = int(begins.sum())
        self._action[begins] = self._actions.random_legal(
            self._rng, count, None if masks is None else masks[begins]
        )
        self._steps_left[begins] = self._rng.zipf(_ZIPF_EXPONENT, count).clip(max=self._longest)
        explores = self._steps_left > 0
        self._steps_left -= explores
        actions = self._action.copy()
        if greedy and len(envs := np.flatnonzero(~explores)):
            actions[envs] = greedy(envs)
        return actions

    def cut_short(self, envs: np.ndarray, repeats: int = 0) -> None:
        """Leave these environments' random actions at most so many more repeats."""
        self._steps_left[envs] = self._steps_left[envs].clip(max=repeats)

    def state_dict(self) -> State:
        return {"action": self._action.copy(), "steps_left": self._steps_left.copy()}

    def load_state_dict(self, state: State) -> None:
        self._action[:], self._steps_left[:] = state["action"], state["steps_left"]


class NoisyExploration(Exploration):
    """Adds Gaussian noise of size epsilon to continuous actions. It drifts, or it would cancel."""

    seekers_share = 1.0

    def choose(self, greedy: Greedy | None, masks: np.ndarray | None = None) -> np.ndarray:
        if greedy is None:
            return self._actions.random(self._rng, len(self._epsilons))
        fresh = self._rng.standard_normal(self._action.shape, dtype=np.float32)
        self._action[:] = _NOISE_MEMORY * self._action + (1 - _NOISE_MEMORY**2) ** 0.5 * fresh
        actions = greedy(np.arange(len(fresh)))
        return (actions + self._epsilons[:, None] * self._action).clip(-1, 1).astype(np.float32)
