"""Any finite MDP as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.sources import load_mdp


class FiniteMDPEnv(gym.Env[int, int]):
    """Observes the state's index and pays its features as a vector reward.

    `mdp` is a FiniteMDP, or a source for `load_mdp`, to which the other arguments then go.
    """

    def __init__(self, mdp: FiniteMDP | str = "column-world", seed: int = 0, **kwargs: Any) -> None:
        self.mdp = mdp if isinstance(mdp, FiniteMDP) else load_mdp(mdp, seed=seed, kwargs=kwargs)
        self.observation_space = gym.spaces.Discrete(self.mdp.num_states)
        self.action_space = gym.spaces.Discrete(self.mdp.num_actions)
        self.reward_space = gym.spaces.Box(-np.inf, np.inf, self.mdp.features.shape[2:], np.float64)
        self._state = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._draw(self.mdp.start)
        return self._state, {}

    def step(self, action: int) -> tuple[int, Any, bool, bool, dict[str, Any]]:
        features, matrix = self.mdp.features[action, self._state], self.mdp.transitions[action]
        if sparse.issparse(matrix):
            row = slice(*matrix.indptr[self._state : self._state + 2])
            self._state = int(matrix.indices[row][self._draw(matrix.data[row])])
        else:
            self._state = self._draw(matrix[self._state])
        return self._state, features.copy(), bool(self.mdp.is_terminal[self._state]), False, {}

    def _draw(self, chances: np.ndarray) -> int:
        totals = chances.cumsum()
        return int(totals.searchsorted(self.np_random.random() * totals[-1], side="right"))


gym.register(
    "sfdist/FiniteMDP-v0",
    "sfdist.tabular.env:FiniteMDPEnv",
    max_episode_steps=200,
    disable_env_checker=True,  # it objects to vector rewards
)
