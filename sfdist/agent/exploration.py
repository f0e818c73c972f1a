"""When a collector leaves its policy, and for how long."""

import numpy as np

from sfdist.state import State

_ZIPF_EXPONENT = 2.0
_LONGEST_REPEAT = 30


class Exploration:
    """Epsilon-greedy in which a random action is repeated for a Zipf-distributed time."""

    def __init__(
        self, epsilons: np.ndarray, num_actions: int, rng: np.random.Generator, repeats: bool = True
    ) -> None:
        self._longest = _LONGEST_REPEAT if repeats else 1
        self._epsilons = epsilons
        self._num_actions = num_actions
        self._rng = rng
        self._action = np.zeros(len(epsilons), np.int64)
        self._steps_left = np.zeros(len(epsilons), np.int64)

    @property
    def is_repeating(self) -> np.ndarray:
        return self._steps_left > 0

    def choose(self, greedy: np.ndarray | None) -> np.ndarray:
        """One action for each environment. With no greedy actions yet, all explore."""
        chance = self._rng.random(len(self._epsilons))
        begins = (self._steps_left == 0) & ((chance < self._epsilons) | (greedy is None))
        count = int(begins.sum())
        self._action[begins] = self._rng.integers(self._num_actions, size=count)
        self._steps_left[begins] = self._rng.zipf(_ZIPF_EXPONENT, count).clip(max=self._longest)
        explores = self._steps_left > 0
        self._steps_left -= explores
        return self._action.copy() if greedy is None else np.where(explores, self._action, greedy)

    def end_episode(self, env: int) -> None:
        self._steps_left[env] = 0

    def state_dict(self) -> State:
        return {"action": self._action.copy(), "steps_left": self._steps_left.copy()}

    def load_state_dict(self, state: State) -> None:
        self._action[:], self._steps_left[:] = state["action"], state["steps_left"]
