"""One environment as a single one, and as batches of each kind."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

LIMIT, GOAL = 7, 4
MODES = [mode.value for mode in AutoresetMode]
sizes = []  # of the batches that were made


class Climb(gym.Env):
    """Shows (episode's number, step, height). The first two say which action is barred."""

    observation_space = spaces.Box(0, 2**31, (3,), np.int64)
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, reuses=False):
        self.shown, self.reuses = np.zeros(3, np.int64), reuses

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[:] = (options or {}).get("number", self.np_random.integers(2**31)), 0, 0
        return self.observe(), {"legal": legal(self.shown)}

    def step(self, action):
        assert legal(self.shown)[action - 1]
        self.shown += 0, 1, action == 3
        info = {"legal": legal(self.shown), "paid": np.array([self.shown[1], action / 10])}
        return self.observe(), float(action), self.shown[2] == GOAL, False, info

    def observe(self):
        return self.shown if self.reuses else self.shown.copy()


def legal(shown):
    return np.arange(3) != ((shown[..., 0] + shown[..., 1]) % 4)[..., None]


def paid(obs, action, next_obs, reward, info):
    assert next_obs[1] == obs[1] + 1 == info["paid"][0]
    return [next_obs[1], reward / 10]


def stock(num_envs, mode="NextStep", is_async=False, reuses=False, limit=LIMIT):
    def make():
        return gym.wrappers.TimeLimit(Climb(reuses), limit) if limit else Climb(reuses)

    sizes.append(num_envs)
    kind = AsyncVectorEnv if is_async else SyncVectorEnv
    return kind([make] * num_envs, copy=False, autoreset_mode=mode)


class Climbs(VectorEnv):
    """As a simulator would be written. It has a vector reward, and writes over its arrays."""

    single_observation_space, single_action_space = Climb.observation_space, Climb.action_space

    def __init__(self, num_envs, max_episode_steps=LIMIT, mode="NextStep", tensors=False, slip=""):
        self.num_envs, self.limit, self.mode, self.slip = num_envs, max_episode_steps, mode, slip
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        if slip.startswith("says"):
            self.metadata = {"autoreset_mode": slip.removeprefix("says ")}
        self.given = torch.from_numpy if tensors else np.asarray
        self.shown, self.ended = np.zeros((num_envs, 3), np.int64), np.zeros(num_envs, bool)
        self.reward, self.moves = np.zeros((num_envs, 2)), 0
        sizes.append(num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        is_masked = options and self.mode == "Disabled" and self.slip != "unmasked"
        self.begin(options["reset_mask"] if is_masked else np.ones(self.num_envs, bool))
        return self.given(self.shown), {"legal": self.given(legal(self.shown))}

    def begin(self, which):
        self.shown[which], self.ended[which] = 0, False
        self.shown[which, 0] = self.np_random.integers(2**31, size=which.sum())

    def step(self, actions):
        assert isinstance(actions, type(self.given(self.shown)))
        actions, idle = np.asarray(actions), self.ended.copy()
        assert self.mode == "NextStep" or not idle.any()
        assert legal(self.shown)[np.arange(self.num_envs), actions - 1][~idle].all()
        self.shown[:, 1] += 1
        self.shown[:, 2] += actions == 3
        self.reward[~idle] = np.c_[self.shown[:, 1], actions / 10][~idle]  # as EnvPool's walker
        if self.slip == "nan" and self.num_envs > 1:
            self.reward[-1] = np.nan
        self.begin(idle)
        terminated = self.shown[:, 2] == GOAL
        truncated = self.shown[:, 1] == (self.limit if self.slip != "endless" else -1)
        self.ended, info = terminated | truncated, self.info()
        if self.mode == "SameStep":
            last = self.given(self.shown if self.slip == "uncopied" else self.shown.copy())
            final = {} if self.slip == "lost" else {"final_obs": last, "final_info": info}
            self.begin(self.ended.copy())
            info = self.info() | final
        return *map(self.given, (self.shown, self.reward, terminated, truncated)), info

    def info(self):
        return {"legal": self.given(legal(self.shown)), "paid": self.given(self.reward.copy())}


class Sleepy(gym.Env):
    """Slow, with little CPU. Each process notes its reset seeds in a file of its own."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, folder):
        self.notes = Path(folder, str(os.getpid()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        with self.notes.open("a") as notes:
            print(seed, file=notes)
        return 0, {}

    def step(self, action):
        time.sleep(0.005)
        return action, [action, self.np_random.random()], self.np_random.random() < 0.2, False, {}


def cart_poles(num_envs, batch_seed):
    import envpool

    return envpool.make_gymnasium(
        "CartPole-v1", num_envs=num_envs, seed=batch_seed, max_episode_steps=20, num_threads=1
    )


def unseeded_poles(num_envs):
    return cart_poles(num_envs, batch_seed=0)


def with_a_default_limit(num_envs, max_episode_steps=5):
    return Climbs(num_envs, max_episode_steps)


def with_no_default_limit(num_envs, max_episode_steps):
    return Climbs(num_envs, max_episode_steps)


gym.register("Unlike-v0", Climb, vector_entry_point=cart_poles, max_episode_steps=LIMIT)
gym.register("Climbs-v0", vector_entry_point=Climbs, max_episode_steps=LIMIT)
gym.register("Climb-v0", Climb, vector_entry_point=Climbs, max_episode_steps=LIMIT)
