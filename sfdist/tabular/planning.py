"""Optimal values and policies, and generalised policy improvement."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sfdist.base.errors import InputError
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.successor import successor_features

_MOST_SWEEPS, _MOST_DISCOUNTED_SWEEPS = 100_000, 5000
_MOST_IMPROVEMENTS = 1000
# Both are shares of a state's own value, so that one huge reward blurs nothing elsewhere.
_SETTLED, _TIE = 1e-13, 1e-12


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
