"""The paper's experiments: value errors of three policies, and frozen features on new MDPs."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.model_features.fitting import RefitMethod, refit
from sfdist.tabular.planning import optimal_policy, policy_matrix
from sfdist.tabular.sources import random_block_mdp

Change = Literal["same", "moved"]
CHANGES: tuple[Change, ...] = ("same", "moved")


def reference_policies(mdp: FiniteMDP) -> dict[str, np.ndarray]:
    optimal = policy_matrix(mdp, optimal_policy(mdp))
    uniform = np.full_like(optimal, 1 / mdp.num_actions)
    return {"optimal": optimal, "uniform": uniform, "half_greedy": (optimal + uniform) / 2}


@dataclass(frozen=True)
class TransferStudy:
    """Section 4: Phi is frozen, and refitted to random MDPs that share the true partition."""

    phi: np.ndarray
    labels: np.ndarray  # of at least two blocks
    actions: int
    gamma: float
    method: RefitMethod
    seed: int

    def trial(self, change: Change, index: int) -> dict[str, Any]:
        """Each policy's value error, or None where Algorithm 2 diverges.

        A trial has its own random stream, so it gives the same wherever and whenever it runs.
        """
        rng = np.random.default_rng([index + 1, CHANGES.index(change), self.seed])
        labels = self.labels.copy()
        if change == "moved":
            state, blocks = rng.integers(len(labels)), labels.max() + 1
            labels[state] = (labels[state] + rng.integers(1, blocks)) % blocks
        mdp = random_block_mdp(labels, self.actions, rng, self.gamma)
        model = refit(mdp, self.phi, self.method, seed=int(rng.integers(2**31)))
        fits = {name: model.assess(mdp, pi) for name, pi in reference_policies(mdp).items()}
        errors = {name: fit.value_error if fit else None for name, fit in fits.items()}
        return {
            "partition": change,
            "index": index,
            "has_reward": bool(mdp.features.any()),
        } | errors
