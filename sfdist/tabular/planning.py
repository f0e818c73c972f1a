"""Optimal values and policies, and generalised policy improvement."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sfdist.errors import InputError
from sfdist.tabular.mdp import FiniteMDP

_MOST_SWEEPS = 100_000
_RELATIVE_TOLERANCE = 1e-13
_TIE = 1e-12  # of the largest value


def optimal_q(mdp: FiniteMDP, w: ArrayLike | None = None, horizon: int | None = None) -> np.ndarray:
    """q* as [A, S] for the reward w . phi, over `horizon` steps if one is given."""
    rewards = mdp.rewards(w)
    q, values = np.zeros_like(rewards), np.zeros(mdp.num_states)
    for _ in range(_MOST_SWEEPS if horizon is None else horizon):
        q = rewards + mdp.gamma * mdp.expect_next(values)
        values, before = q.max(0), values
        if np.abs(values - before).max() <= _RELATIVE_TOLERANCE * np.abs(values).max():
            return q
    if horizon is None:
        raise InputError(f"the optimal values do not converge with gamma={mdp.gamma}")
    return q


def greedy_policy(q: np.ndarray) -> np.ndarray:
    """The first action within rounding of the best, so that equivalent states break ties alike."""
    return (q >= q.max(0) - _TIE * np.abs(q).max()).argmax(0)


def optimal_policy(mdp: FiniteMDP, w: ArrayLike | None = None) -> np.ndarray:
    """An optimal action for each state."""
    q = optimal_q(mdp, w)
    return greedy_policy(q) if mdp.gamma < 1 else _greedy_and_progressing(mdp, q)


def gpi_policy(psis: Sequence[np.ndarray], w: ArrayLike) -> np.ndarray:
    """argmax_a max_i w . psi_i(s, a), from the psi [A, S, d] of any policies."""
    return greedy_policy((np.asarray(psis) @ np.asarray(w, dtype=np.float64)).max(0))


def _greedy_and_progressing(mdp: FiniteMDP, q: np.ndarray) -> np.ndarray:
    """Undiscounted, standing still ties with going on. So work back from where nothing is left."""
    slack = _TIE * np.abs(q).max()
    is_best, policy = q >= q.max(0) - slack, greedy_policy(q)
    settled = np.abs(q.max(0)) <= slack
    while (progresses := is_best & ~settled & (mdp.expect_next(1.0 * settled) > 0)).any():
        policy = np.where(progresses.any(0), progresses.argmax(0), policy)
        settled |= progresses.any(0)
    return policy
