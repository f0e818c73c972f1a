"""The MDPs of the papers."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sfdist.base.errors import InputError
from sfdist.tabular.abstraction import canonical, partition_matrix
from sfdist.tabular.mdp import FiniteMDP

_REWARD_CHANCE = 0.1


def column_world(rows: int = 30, columns: int = 3, gamma: float = 0.9) -> FiniteMDP:
    """Lehnert and Littman's Figure 1: a grid whose last column pays 1 for any action.

    State `row * columns + column`; the actions are up, left, right and down.
    """
    states = np.arange(rows * columns)
    row, column = np.divmod(states, columns)
    transitions = []
    for down, right in ((-1, 0), (0, -1), (0, 1), (1, 0)):
        following = (row + down).clip(0, rows - 1) * columns + (column + right).clip(0, columns - 1)
        entries = np.ones(len(states)), (states, following)
        transitions.append(sparse.csr_array(entries, shape=(len(states), len(states))))
    return FiniteMDP(transitions, np.tile(column == columns - 1, (4, 1)), gamma)


def random_partition(states: int, blocks: int, rng: np.random.Generator) -> np.ndarray:
    """Labels at random, with no block empty."""
    if not 1 <= blocks <= states:
        raise InputError(f"blocks must lie between 1 and the {states} states, not {blocks}")
    labels = np.append(np.arange(blocks), rng.integers(blocks, size=states - blocks))
    return canonical(rng.permutation(labels))


def random_block_mdp(
    labels: ArrayLike, actions: int, rng: np.random.Generator, gamma: float = 0.9
) -> FiniteMDP:
    """An MDP for which `labels` is a bisimulation, drawn as in Lehnert and Littman's footnote 3.

    Rows of block probabilities are uniform draws, normalised, and each block and action pays 1 with
    chance 0.1. Each state spreads a block's probability over that block's states in its own way, so
    equivalent states do not have equal rows.
    """
    phi = partition_matrix(labels)
    block, (states, blocks) = phi.argmax(1), phi.shape
    rewards = rng.random((actions, blocks)) < _REWARD_CHANCE
    between = rng.random((actions, blocks, blocks))
    between /= between.sum(axis=2, keepdims=True)
    transitions = rng.random((actions, states, states))
    for matrix, chances in zip(transitions, between, strict=True):
        matrix *= (chances[block] / (matrix @ phi))[:, block]
    return FiniteMDP(transitions, rewards[:, block], gamma)


def trip_mdp() -> FiniteMDP:
    """Borsa et al.'s choice between two near places and a costly trip to seven far ones.

    In state 0, action 1 ends with features (0, 1), action 2 travels to state 1 for (-0.05, -0.05),
    and the rest end with (1, 0). In state 1, action k ends with (cos, sin) of k * 15 degrees.
    """
    transitions, features = np.zeros((7, 3, 3)), np.zeros((7, 3, 2))
    transitions[:, :, 2] = 1
    transitions[2, 0] = 0, 1, 0
    features[:, 0] = 1, 0
    features[1:3, 0] = (0, 1), (-0.05, -0.05)
    angles = np.linspace(0, np.pi / 2, 7)
    features[:, 1] = np.column_stack([np.cos(angles), np.sin(angles)])
    return FiniteMDP(transitions, features, gamma=1, start=[1, 0, 0])
