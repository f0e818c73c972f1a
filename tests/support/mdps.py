"""Random finite MDPs for property tests."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from sfdist.tabular import FiniteMDP, random_block_mdp
from sfdist.tabular.sources import random_partition

generators = st.integers(0, 10**6).map(np.random.default_rng)


def any_mdp(rng, dim=3):
    """Dense or sparse, with few successors for each state."""
    actions, states = rng.integers(1, 5), rng.integers(2, 12)
    transitions = rng.dirichlet(np.full(states, 0.2), (actions, states))
    transitions[transitions < 0.05] = 0
    transitions /= transitions.sum(axis=2, keepdims=True)
    if rng.random() < 0.5:
        transitions = [sparse.csr_array(matrix) for matrix in transitions]
    features = rng.normal(size=(actions, states, dim))
    return FiniteMDP(transitions, features, gamma=rng.choice([0.3, 0.9]))


def block_mdp(rng, states=24, blocks=4, actions=3):
    """One whose rewards are not all alike, with its planted partition."""
    while True:
        labels = random_partition(states, blocks, rng)
        mdp = random_block_mdp(labels, actions, rng)
        if np.ptp(mdp.rewards(), axis=1).any():
            return mdp, labels


def any_policy(mdp, rng):
    return rng.dirichlet(np.ones(mdp.num_actions), mdp.num_states).T


def dense(mdp):
    return np.array([sparse.csr_array(matrix).toarray() for matrix in mdp.transitions])


def iterated_q(mdp, policy, rewards):
    """Policy evaluation by plain sweeps, sharing no code with the product."""
    if policy.ndim == 1:
        policy = np.eye(mdp.num_actions)[policy].T
    q, transitions = np.zeros_like(rewards), dense(mdp)
    for _ in range(350):
        q = rewards + mdp.gamma * transitions @ (policy * q).sum(0)
    return q
