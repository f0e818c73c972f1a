"""State abstraction by a partition, given as one label for each state (Lehnert and Littman)."""

import numpy as np
from numpy.typing import ArrayLike

from sfdist.base.errors import InputError
from sfdist.tabular.mdp import FiniteMDP

TOLERANCE = 1e-5  # above the rounding of float32


def bisimulation(mdp: FiniteMDP, tolerance: float = TOLERANCE) -> np.ndarray:
    """The coarsest partition in which a block's states have the same rewards and block dynamics.

    A block is split until its states differ by at most `tolerance` in each probability of entering
    a block, and by that share of a feature's largest magnitude in each feature.
    """
    largest = np.abs(mdp.features).max(axis=(0, 1))
    labels = np.zeros(mdp.num_states, np.int64)
    labels = _split(labels, mdp.features / np.where(largest > 0, largest, 1), tolerance)
    while True:
        refined = _split(labels, mdp.expect_next(partition_matrix(labels)), tolerance)
        if refined.max() == labels.max():
            return canonical(labels)
        labels = refined


def canonical(labels: ArrayLike) -> np.ndarray:
    """Blocks numbered in the order of their first states, so that equal partitions are equal."""
    _, first, block = np.unique(labels, return_index=True, return_inverse=True)
    return first.argsort().argsort()[block]


def partition_matrix(labels: ArrayLike) -> np.ndarray:
    """Phi [S, n] of Definition 2, with a column for each label in rising order."""
    given = np.asarray(labels)
    if given.ndim != 1:
        raise InputError(f"a partition is one label for each state, not shape {given.shape}")
    return (given[:, None] == np.unique(given)).astype(np.float64)


def weight_matrix(labels: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
    """Omega [n, S] of Definition 4. The weights, equal by default, are scaled within each block."""
    if weights is not None and np.shape(weights) != np.shape(labels):
        raise InputError("weights must have one entry for each state")
    omega = partition_matrix(labels).T * (1 if weights is None else np.asarray(weights))
    if not ((omega >= 0).all() and omega.any(axis=1).all()):
        raise InputError("weights must be non-negative, with a positive one in every block")
    return omega / omega.sum(axis=1, keepdims=True)


def abstract_mdp(mdp: FiniteMDP, labels: ArrayLike, weights: ArrayLike | None = None) -> FiniteMDP:
    """The MDP over blocks of Lemma 1: Omega P^a Phi and Omega r^a."""
    phi, omega = partition_matrix(labels), weight_matrix(labels, weights)
    if len(phi) != mdp.num_states:
        raise InputError(f"the partition has {len(phi)} labels for {mdp.num_states} states")
    return FiniteMDP(omega @ mdp.expect_next(phi), omega @ mdp.features, mdp.gamma, mdp.start @ phi)


def theorem_1_holds(mdp: FiniteMDP, labels: ArrayLike, tolerance: float = TOLERANCE) -> bool:
    """Whether r^a = Phi r_phi^a and P^a Phi = Phi P_phi^a: the partition is a model reduction."""
    phi, abstract = partition_matrix(labels), abstract_mdp(mdp, labels)
    error = mdp.expect_next(phi) - phi @ np.array(abstract.transitions)
    return _keeps_rewards(mdp, phi, abstract, tolerance) and bool(np.abs(error).max() <= tolerance)


def proposition_1_holds(mdp: FiniteMDP, labels: ArrayLike, tolerance: float = TOLERANCE) -> bool:
    """Whether r^a = Phi r_phi^a and Phi F^a = Phi + gamma P^a Phi F, for the uniform policy's F.

    If any F satisfies this, the abstract MDP's does, so that is the one tried.
    """
    if mdp.gamma == 1:
        raise InputError("Proposition 1 needs gamma < 1")
    phi, abstract = partition_matrix(labels), abstract_mdp(mdp, labels)
    successors = successor_matrices(np.array(abstract.transitions), mdp.gamma)
    error = phi + mdp.gamma * mdp.expect_next(phi @ successors.mean(0)) - phi @ successors
    return _keeps_rewards(mdp, phi, abstract, tolerance) and bool(np.abs(error).max() <= tolerance)


def successor_matrices(transitions: np.ndarray, gamma: float) -> np.ndarray:
    """F^a = I + gamma P^a F, where F = (I - gamma mean_a P^a)^-1 is their mean: [A, n, n]."""
    identity = np.eye(transitions.shape[1])
    return identity + gamma * transitions @ np.linalg.inv(identity - gamma * transitions.mean(0))


def _keeps_rewards(mdp: FiniteMDP, phi: np.ndarray, abstract: FiniteMDP, tolerance: float) -> bool:
    error = np.abs(mdp.features - phi @ abstract.features)
    return bool((error <= tolerance * np.abs(mdp.features).max(axis=(0, 1))).all())


def _split(labels: np.ndarray, signatures: np.ndarray, tolerance: float) -> np.ndarray:
    """Cut each block at its wide gaps, until none spreads further than the tolerance.

    Rounding to a grid instead would part equal states that straddle a grid line.
    signatures: [A, S, k]
    """
    rows = signatures.transpose(1, 0, 2).reshape(len(labels), -1)
    refined, blocks = np.empty_like(labels), 0
    pending = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    while pending:
        states = pending.pop()
        spread = np.ptp(rows[states], axis=0)
        if spread.max() <= tolerance:
            refined[states], blocks = blocks, blocks + 1
            continue
        column = rows[:, spread.argmax()]
        ordered = states[column[states].argsort()]
        gaps = np.diff(column[ordered])
        cuts = np.flatnonzero((gaps > tolerance) | (gaps == gaps.max())) + 1
        pending += np.split(ordered, cuts)
    return refined
