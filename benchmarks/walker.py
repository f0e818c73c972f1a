"""dm_control's walker, with flat observations and the rewards of three tasks as its cumulants."""

import gymnasium as gym
import numpy as np
from dm_control.suite import walker

TASKS = {"stand": 0, "walk": 1, "run": 8}  # and their speeds
STEPS = 1000


class Walker(gym.Env):
    def __init__(self):
        self._env = walker.stand(time_limit=np.inf)
        self._tasks = [walker.PlanarWalker(speed) for speed in TASKS.values()]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (24,))
        self.action_space = gym.spaces.Box(-1, 1, (6,))
        self.reward_space = gym.spaces.Box(0, 1, (len(TASKS),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        return _flat(self._env.reset()), {}

    def step(self, action):
        obs = _flat(self._env.step(action))
        rewards = np.array([task.get_reward(self._env.physics) for task in self._tasks])
        return obs, rewards, False, False, {}


def _flat(time_step):
    return np.hstack(list(time_step.observation.values()), dtype=np.float32)


gym.register("Walker-v0", Walker, max_episode_steps=STEPS, disable_env_checker=True)
