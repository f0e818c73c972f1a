"""A cheap environment, singly and as a batch. It imports no sfdist, so any checkout can play it.

A point moves in a square, and each cumulant is its nearness to one corner.
"""

import gymnasium as gym
import numpy as np

MOVES = 0.1 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], np.float32)
CORNERS = np.array([[1, 1], [-1, 1], [0, -1]], np.float32)
PLACES, ACTIONS = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(len(MOVES))


def moved(place, action):
    place = (place + MOVES[action]).clip(-1, 1)
    return place, np.exp(-np.square(place[..., None, :] - CORNERS).sum(-1))


class Point(gym.Env):
    observation_space, action_space = PLACES, ACTIONS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.place, {}

    def step(self, action):
        self.place, reward = moved(self.place, action)
        return self.place, reward, False, False, {}


class Points(gym.vector.VectorEnv):
    single_observation_space, single_action_space = PLACES, ACTIONS

    def __init__(self, num_envs, max_episode_steps):
        self.num_envs, self.limit = num_envs, max_episode_steps
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.age = self._starts(self.num_envs), np.zeros(self.num_envs, int)
        return self.places, {}

    def step(self, actions):
        self.places, reward = moved(self.places, actions)
        has_ended = self.age == self.limit
        self.places[has_ended] = self._starts(has_ended.sum())
        self.age = np.where(has_ended, 0, self.age + 1)
        return self.places, reward, np.zeros(self.num_envs, bool), self.age == self.limit, {}

    def _starts(self, count):
        return self.np_random.uniform(-1, 1, (count, 2)).astype(np.float32)


gym.register("Points-v0", Point, vector_entry_point=Points, max_episode_steps=50)
