"""An environment that does nothing but take its time, with observations of four-room's size."""

import time

import gymnasium as gym
import numpy as np


class Synthetic(gym.Env):
    observation_space = gym.spaces.Box(0, 13, (14,), np.int32)
    action_space = gym.spaces.Discrete(4)

    def __init__(self, sleep_s=0.0):
        self.sleep_s = sleep_s

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(14, np.int32), {}

    def step(self, action):
        if self.sleep_s:
            time.sleep(self.sleep_s)
        return np.full(14, action, np.int32), np.eye(3)[action % 3], False, False, {}


gym.register("Synthetic-v0", entry_point=Synthetic, max_episode_steps=20)
