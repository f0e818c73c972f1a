"""Exact policy evaluation: successor measure, successor features and their Bellman operator.

A policy is one action for each state [S], or probabilities [A, S].
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph, linalg

from sfdist.base.errors import InputError
from sfdist.tabular.mdp import FiniteMDP, Matrix, as_distributions


def policy_matrix(mdp: FiniteMDP, policy: ArrayLike) -> np.ndarray:
    """pi(a | s) as [A, S]."""
    given = np.asarray(policy)
    actions, states = mdp.num_actions, mdp.num_states
    if given.shape == (actions, states):
        return as_distributions(given.T.astype(np.float64), "the policy in state {row}").T
    if given.shape != (states,) or not np.isin(given, np.arange(actions)).all():
        raise InputError(
            f"a policy is {states} actions from 0 to {actions - 1}, or probabilities of shape "
            f"({actions}, {states}); this has shape {given.shape}: {given!s:.80}"
        )
    return (given == np.arange(actions)[:, None]).astype(np.float64)


def successor_measure(mdp: FiniteMDP, policy: ArrayLike) -> np.ndarray:
    """m[s, s'] = sum_t gamma^t P(s_t = s' | s_0 = s), as a dense [S, S]."""
    if mdp.gamma == 1:
        raise InputError("the successor measure is infinite at gamma=1")
    chain = _chain(mdp, policy_matrix(mdp, policy))
    dense = chain.toarray() if mdp.is_sparse else chain
    return np.linalg.inv(np.eye(mdp.num_states) - mdp.gamma * dense)


def successor_features(mdp: FiniteMDP, policy: ArrayLike) -> np.ndarray:
    """psi(s, a) = E sum_t gamma^t phi(s_t, a_t), as [A, S, d]. Then q = psi @ w."""
    pi = policy_matrix(mdp, policy)
    chain, phi = _chain(mdp, pi), np.einsum("as,asd->sd", pi, mdp.features)
    live = _transient_states(chain, phi) if mdp.gamma == 1 else np.arange(mdp.num_states)
    values = np.zeros_like(phi)
    within = mdp.gamma * chain[np.ix_(live, live)]
    if mdp.is_sparse and len(live):
        system = sparse.csc_array(sparse.eye_array(len(live)) - within)
        values[live] = linalg.splu(system).solve(phi[live])
    elif len(live):
        values[live] = np.linalg.solve(np.eye(len(live)) - within, phi[live])
    return mdp.features + mdp.gamma * mdp.expect_next(values)


def state_values(mdp: FiniteMDP, policy: ArrayLike, w: ArrayLike | None = None) -> np.ndarray:
    """v(s) = E_a w . psi(s, a), as [S]. With a single feature, `w` may be left out."""
    q = successor_features(mdp, policy) @ mdp.checked_task(w)
    return (policy_matrix(mdp, policy) * q).sum(0)


def bellman_operator(mdp: FiniteMDP, policy: ArrayLike, psi: np.ndarray) -> np.ndarray:
    """(T psi)(s, a) = phi(s, a) + gamma E psi(s', a'), for psi [A, S, d]."""
    values = np.einsum("as,asd->sd", policy_matrix(mdp, policy), psi)
    return mdp.features + mdp.gamma * mdp.expect_next(values)


def _chain(mdp: FiniteMDP, pi: np.ndarray) -> Matrix:
    parts = (sparse.diags_array(p) @ matrix for p, matrix in zip(pi, mdp.transitions, strict=True))
    return sum(parts, next(parts))


def _transient_states(chain: Matrix, phi: np.ndarray) -> np.ndarray:
    """Undiscounted sums are finite only if the states that recur for ever pay nothing."""
    edges = sparse.coo_array(chain > 0)
    _, component = csgraph.connected_components(edges, connection="strong")
    leaves = component[edges.row] != component[edges.col]
    is_transient = np.isin(component, component[edges.row[leaves]])
    if phi[~is_transient].any():
        raise InputError("at gamma=1 this policy gathers features for ever, so psi is not finite")
    return np.flatnonzero(is_transient)
