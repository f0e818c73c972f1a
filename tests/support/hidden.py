"""Environments with awkward observations, or with state that a run cannot see."""

import enum
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv


class Lamp(gym.Env):
    """Three steps. A lamp says which action pays which cumulant, and `reading` disguises it."""

    action_space = spaces.Discrete(2)

    def __init__(self, reading="plain", front: float = 1.0, sleep_s=0.0):
        self.reading, self.front, self.sleep_s = reading, front, sleep_s
        dtype = {"stamp": np.int64, "largest": np.float32}.get(reading, np.float64)
        self.observation_space = spaces.Box(-(2**60), 2**60, (2,), dtype)
        if reading == "byte":
            self.observation_space = spaces.Box(0, 255, (2,), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._look(), {}

    def step(self, action):
        time.sleep(self.sleep_s)
        self.steps, pay = self.steps + 1, np.eye(2)[action ^ self.lamp]
        return self._look(), pay, self.steps == 3, False, {}

    def pareto_front(self, gamma):
        return self.front * (1 + gamma + gamma**2) * np.eye(2)

    def _look(self):
        self.lamp, chance = int(self.np_random.integers(2)), self.np_random.random(2)
        return {
            "plain": [self.lamp, 0],
            "spikes": np.where(chance < 0.01, chance * 1e9, self.lamp),
            "largest": np.where(chance < 0.01, 3e38, self.lamp),
            "sentinel": [self.lamp, -9999] if chance[0] < 0.6 else [-9999, self.lamp],
            "sentinels": [self.lamp, -999]
            if chance[0] < 0.6
            else [[-999, -9999][int(chance[1] < 0.5)], self.lamp],
            "byte": [self.lamp, 255] if chance[0] < 0.6 else [255, self.lamp],
            "offset": [4e9 + self.lamp, 0],
            "stamp": [1_700_000_000_000 + self.lamp, 0],
            "tiny": [1e-9 * self.lamp, 1e12 * chance[0]],
        }[self.reading]


class Clock(gym.Env):
    """A simulator with one clock for the whole process. Each episode has six steps that pay 1."""

    observation_space, action_space = spaces.Discrete(99), spaces.Discrete(2)
    time = copies = 0

    def __init__(self, is_strict=False):
        if is_strict and Clock.copies:
            raise RuntimeError("it is already running")
        Clock.copies += is_strict
        self.is_strict = is_strict

    def reset(self, *, seed=None, options=None):
        Clock.time = 0
        return 0, {}

    def step(self, action):
        Clock.time += 1
        return Clock.time, np.eye(2)[action], Clock.time >= 6, False, {}

    def close(self):
        Clock.copies -= self.is_strict


class Keyed(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, keys):
        names = {
            "tuples": [(0, "a"), (0, "b")],
            "numpy": np.arange(2),
            "mixed": [1, "a", None],
            "enum": enum.Enum("Side", "LEFT RIGHT"),
        }[keys]
        self.observation_space = spaces.Dict([(name, spaces.Discrete(2)) for name in names])

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.observation_space, 0), {}

    def step(self, action):
        return dict.fromkeys(self.observation_space, action), np.eye(2)[action], False, False, {}


class Tabled(gym.Env):
    """Starts in state 0 or 1, which pay 1 and 3 for the second action, unless it `cheats`."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, cheats=False):
        self.P = [[[(1.0, s, [a * (1 + 2 * s), 0], True)] for a in (0, 1)] for s in (0, 1)]
        self.bonus = float(cheats)

    def reset(self, *, seed=None, options=None):
        self.state = seed % 2
        return self.state, {}

    def step(self, action):
        return self.state, np.add(self.P[self.state][action][0][2], self.bonus), True, False, {}


class Labelled(Lamp):
    def __init__(
        self,
        level="easy",
        tag: str | None = None,
        size="auto",
        ids: list[str] | None = None,
        **others,
    ):
        super().__init__()


class Fading(gym.ObservationWrapper):
    seen = 0

    def observation(self, observation):
        self.seen += 1
        return np.divide(observation, self.seen) + 1 / self.seen


class RichLake(FrozenLakeEnv):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, 10 * reward, *rest


class OneSeed(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=7)


class OwnGenerator(Lamp):
    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng(seed)
        return super().reset()


class Unseeded(Lamp):
    def reset(self, *, seed=None, options=None):
        return super().reset()


for name, make in {
    **{
        kind.__name__: kind
        for kind in (Lamp, Clock, Keyed, Tabled, Labelled, OwnGenerator, Unseeded)
    },
    "Normalised": lambda: gym.wrappers.NormalizeObservation(Lamp()),
    "Fading": lambda: Fading(Lamp()),
    "Noisy": lambda: gym.wrappers.TransformObservation(
        Lamp(), lambda obs: obs + np.random.default_rng().random(2), None
    ),
    "RichLake": RichLake,
    "OneSeed": lambda: OneSeed(Lamp()),
    "ShortTreasure": lambda: gym.make("deep-sea-treasure-v0", 4, disable_env_checker=True),
    "ShortLake": lambda: gym.make("FrozenLake-v1", 5, is_slippery=False),
}.items():
    gym.register(f"{name}-v0", make, max_episode_steps=100)
