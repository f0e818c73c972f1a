"""The environments that only benchmarks use."""

import functools
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.exact import orchard
from sfdist import tabular

STATES, BLOCKS, ACTIONS, CUMULANTS = 200, 5, 4, 3
LABELS = np.random.default_rng(0).permutation(STATES) % BLOCKS


@functools.cache
def block_mdp(seed):
    """As in Lehnert and Littman, all on one partition. Each cumulant is 0 or 1."""
    rng = np.random.default_rng(seed)
    transitions = tabular.random_block_mdp(LABELS, ACTIONS, rng).transitions
    cumulants = rng.random((ACTIONS, BLOCKS, CUMULANTS)) < 0.3
    return tabular.FiniteMDP(transitions, cumulants[:, LABELS], gamma=0.9)


def one_hot(**kwargs):
    env = tabular.FiniteMDPEnv(block_mdp(kwargs["mdp"]))
    rows, space = np.eye(STATES, dtype=np.float32), gym.spaces.Box(0, 1, (STATES,))
    return gym.wrappers.TransformObservation(env, rows.__getitem__, space)


gym.register("Blocks-v0", one_hot, max_episode_steps=30, disable_env_checker=True)


class Synthetic(gym.Env):
    """Does nothing but take its time, with observations of four-room's size."""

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


class TrappedOrchard(orchard.Orchard):
    """Hangs when it is reset in the process whose id the file `trap` holds."""

    def __init__(self, trap):
        super().__init__()
        self.trap = Path(trap)

    def reset(self, **arguments):
        if self.trap.exists() and self.trap.read_text() == str(os.getpid()):
            time.sleep(3600)
        return super().reset(**arguments)


gym.register("TrappedOrchard-v0", TrappedOrchard, max_episode_steps=100)


class SlowOrchard(orchard.Orchard):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


gym.register("SlowOrchard-v0", SlowOrchard, max_episode_steps=100)
