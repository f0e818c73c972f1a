"""A first environment, and the slips that people make in one."""

import gymnasium as gym
import numpy as np


class Sound(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2), {}

    def step(self, action):
        return np.zeros(2), [1, 0], False, False, {}


SLIPS = {
    "NoSpace": {"observation_space": None},
    "PlainDict": {"observation_space": {"place": Sound.observation_space}},
    "Empty": {"observation_space": gym.spaces.Box(0, 1, (0,))},
    "CountOfActions": {"action_space": 2},
    "NoInfo": {"reset": lambda self, **_: np.zeros(2)},
    "ListAlone": {"reset": lambda self, **_: [0.0, 0.0]},
    "NoSeed": {"reset": lambda self: (np.zeros(2), {})},
    "WrongShape": {"reset": lambda self, **_: (np.zeros(3), {})},
    "FourValues": {"step": lambda self, action: (np.zeros(2), [1, 0], False, {})},
    "NoReturn": {"step": lambda self, action: None},
    "NoStep": {"step": gym.Env.step},
    "Column": {"step": lambda self, action: (np.zeros(2), np.ones((2, 1)), False, False, {})},
    "NeedsSize": {"__init__": lambda self, size: None},
}
for name, members in SLIPS.items():
    gym.register(f"{name}-v0", type(name, (Sound,), members), max_episode_steps=5)
gym.register("NoBase-v0", type("NoBase", (), {}))
