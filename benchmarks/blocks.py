"""Random block MDPs that share one partition, observed one-hot."""

import functools

import gymnasium as gym
import numpy as np

from sfdist import tabular

STATES, BLOCKS, ACTIONS, CUMULANTS = 200, 5, 4, 3
LABELS = np.random.default_rng(0).permutation(STATES) % BLOCKS


@functools.cache
def mdp(seed):
    """Transitions as in Lehnert and Littman. Each cumulant of a block and action is 0 or 1."""
    rng = np.random.default_rng(seed)
    transitions = tabular.random_block_mdp(LABELS, ACTIONS, rng).transitions
    cumulants = rng.random((ACTIONS, BLOCKS, CUMULANTS)) < 0.3
    return tabular.FiniteMDP(transitions, cumulants[:, LABELS], gamma=0.9)


def one_hot(**kwargs):
    env = tabular.FiniteMDPEnv(mdp(kwargs["mdp"]))
    rows, space = np.eye(STATES, dtype=np.float32), gym.spaces.Box(0, 1, (STATES,))
    return gym.wrappers.TransformObservation(env, rows.__getitem__, space)


gym.register("Blocks-v0", one_hot, max_episode_steps=30, disable_env_checker=True)
