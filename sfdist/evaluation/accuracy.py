"""The learned psi against the exact psi of its own policy. Returns alone can hide a poor psi."""

import numpy as np
import torch

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.base.errors import InputError
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.successor import successor_features


def psi_errors(model: Model, mdp: FiniteMDP, tasks: np.ndarray) -> dict[str, float]:
    """Summed absolute error over summed magnitude, across states, actions and z in `tasks`."""
    states, counted = torch.arange(mdp.num_states), _visitable(mdp)
    error, size = np.zeros((2, mdp.features.shape[2]))
    for z in unit(tasks):
        w = torch.tensor(z, dtype=torch.float32).expand(len(states), -1)
        psi = model.successor_features([states], w)
        learned, policy = psi.transpose(0, 1).numpy(), model.policy.greedy(psi[:, None], w).action
        try:
            exact = successor_features(mdp, policy.numpy())
        except InputError:  # at gamma=1, a policy that never ends has no finite psi
            return {}
        error += np.abs(learned - exact)[:, counted].sum((0, 1))
        size += np.abs(exact)[:, counted].sum((0, 1))
    if not size.any():
        return {}
    return {
        "eval/psi_error": float(error.sum() / size.sum()),
        "eval/worst_psi_error": float((error[size > 0] / size[size > 0]).max()),
    }


def _visitable(mdp: FiniteMDP) -> np.ndarray:
    """The states in which an agent can ever act. It has no data on any other."""
    reached, before = mdp.start > 0, None
    while not np.array_equal(reached, before):  # type: ignore[arg-type]
        reached, before = (
            reached | (sum(reached @ matrix for matrix in mdp.transitions) > 0),
            reached,
        )
    return reached & ~mdp.is_terminal
