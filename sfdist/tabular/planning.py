"""Exact policy evaluation, optimal policies and generalised policy improvement.

A policy is one action for each state [S], or probabilities [A, S].
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph, linalg

from sfdist.base.errors import InputError
from sfdist.tabular.mdp import FiniteMDP, Matrix, as_distributions

_MOST_SWEEPS, _MOST_DISCOUNTED_SWEEPS = 100_000, 5000
_MOST_IMPROVEMENTS = 1000
# Both are shares of a state's own value, so that one huge reward blurs nothing elsewhere.
_SETTLED, _TIE = 1e-13, 1e-12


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


def optimal_q(mdp: FiniteMDP, w: ArrayLike | None = None, horizon: int | None = None) -> np.ndarray:
    """q* as [A, S] for the reward w . phi, over `horizon` steps if one is given."""
    most_sweeps = _MOST_SWEEPS if mdp.gamma == 1 else _MOST_DISCOUNTED_SWEEPS
    q, has_settled = _value_iteration(mdp, w, most_sweeps if horizon is None else horizon)
    if horizon is not None:
        return q
    if mdp.gamma < 1:
        return q if has_settled else _policy_iteration(mdp, w, q)
    if not has_settled:
        raise InputError("the optimal values do not converge with gamma=1")
    # A policy that waits for the last sweep takes a reward and never pays what follows it.
    earned = _q_of(mdp, _greedy_and_progressing(mdp, q), w).max(0)
    if not np.allclose(earned, q.max(0), rtol=0, atol=1e-6 * np.abs(earned).max() + 1e-300):
        raise InputError("at gamma=1 no policy earns these values; give a horizon or a lower gamma")
    return q


def greedy_policy(q: np.ndarray) -> np.ndarray:
    """The first action within rounding of the best, so that equivalent states break ties alike."""
    return _is_best(q).argmax(0)


def optimal_policy(mdp: FiniteMDP, w: ArrayLike | None = None) -> np.ndarray:
    """An optimal action for each state."""
    q = optimal_q(mdp, w)
    return greedy_policy(q) if mdp.gamma < 1 else _greedy_and_progressing(mdp, q)


def gpi_policy(
    psis: Sequence[np.ndarray], w: ArrayLike | None = None, mdp: FiniteMDP | None = None
) -> np.ndarray:
    """argmax_a max_i w . psi_i(s, a), from the psi [A, S, d] of any policies.

    At gamma=1, `mdp` lets it break ties against standing still.
    """
    stacked, weights = np.asarray(psis), np.ones(1) if w is None else np.asarray(w, np.float64)
    if stacked.ndim != 4 or weights.shape != stacked.shape[3:] or not np.isfinite(weights).all():
        raise InputError(
            "gpi_policy needs a list of psi [A, S, d] and d finite weights, "
            f"not shapes {stacked.shape} and {weights.shape}"
        )
    q = (stacked @ weights).max(0)
    return _greedy_and_progressing(mdp, q) if mdp and mdp.gamma == 1 else greedy_policy(q)


def _value_iteration(mdp: FiniteMDP, w: ArrayLike | None, sweeps: int) -> tuple[np.ndarray, bool]:
    rewards = mdp.rewards(w)
    q, values = np.zeros_like(rewards), np.zeros(mdp.num_states)
    for _ in range(sweeps):
        q = rewards + mdp.gamma * mdp.expect_next(values)
        values, before = q.max(0), values
        if (np.abs(values - before) <= _SETTLED * np.abs(values) + np.finfo(float).tiny).all():
            return q, True
    return q, False


def _policy_iteration(mdp: FiniteMDP, w: ArrayLike | None, q: np.ndarray) -> np.ndarray:
    """For a discount so near 1 that sweeps would take too long."""
    policy, states = greedy_policy(q), np.arange(mdp.num_states)
    for _ in range(_MOST_IMPROVEMENTS):  # beyond that, only rounding is changing the policy
        q = _q_of(mdp, policy, w)
        if (is_kept := _is_best(q)[policy, states]).all():
            break
        policy = np.where(is_kept, policy, q.argmax(0))
    return q


def _q_of(mdp: FiniteMDP, policy: np.ndarray, w: ArrayLike | None) -> np.ndarray:
    scalar = FiniteMDP(mdp.transitions, mdp.rewards(w), mdp.gamma)
    return successor_features(scalar, policy)[..., 0]


def _is_best(q: np.ndarray) -> np.ndarray:
    return q >= q.max(0) - _TIE * np.abs(q.max(0))


def _greedy_and_progressing(mdp: FiniteMDP, q: np.ndarray) -> np.ndarray:
    """Undiscounted, standing still ties with going on. So work back from where nothing is left."""
    is_best, policy = _is_best(q), greedy_policy(q)
    settled = np.abs(q.max(0)) <= _TIE * np.abs(q.max(0)).max()
    while (progresses := is_best & ~settled & (mdp.expect_next(1.0 * settled) > 0)).any():
        policy = np.where(progresses.any(0), progresses.argmax(0), policy)
        settled |= progresses.any(0)
    return policy
