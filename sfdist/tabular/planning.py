"""Optimal values, by value iteration."""

import numpy as np
from numpy.typing import ArrayLike

from sfdist.errors import InputError
from sfdist.tabular.mdp import FiniteMDP

_MOST_SWEEPS = 100_000
_RELATIVE_TOLERANCE = 1e-13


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
