"""How far a learned psi is from the exact one, where that is known."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from sfdist.agent.continuous import ActorModel
from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.base.errors import InputError
from sfdist.envs.factory import EnvFactory
from sfdist.envs.linear_quadratic import LinearQuadratic, Regulator
from sfdist.envs.optima import Optima, exact_mdp, linear_system
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import successor_features

_STARTS, _STEPS = 20, 10


def psi_check(
    model: Model, factory: EnvFactory, tasks: np.ndarray | None, optima: Optima
) -> Callable[[], dict[str, float]]:
    """Gives the errors of the model as it is then, or none if there is no exact psi."""
    # With a baseline or learned features, psi(., ., z) is no sum of the cumulants under z.
    # With memory or masks, the policy is not one of the exact model's states alone.
    if (
        tasks is None
        or model.spec.features.is_learned
        or model.blank(0)
        or model.spec.env.action_mask
    ):
        return dict
    if type(model) is Model and (mdp := exact_mdp(factory, model.spec.gamma)):
        return partial(psi_errors, model, mdp, tasks)
    is_solved = 0 < model.spec.gamma < 1 and not np.isnan(optima.values).any()
    if type(model) is ActorModel and is_solved and (env := linear_system(factory)):
        return partial(regulator_errors, model, env, tasks)
    return dict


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
    return _shares(error, size)


def regulator_errors(
    model: ActorModel, env: LinearQuadratic, tasks: np.ndarray
) -> dict[str, float]:
    """Against the optimal policy's psi, in the states that it visits and for the agent's action."""
    starts = np.array([env.reset(seed=seed)[0] for seed in range(_STARTS)])
    error, size = np.zeros((2, tasks.shape[1]))
    for z in unit(tasks):
        regulator = Regulator(env, z, model.spec.gamma)
        try:
            x = regulator.visited(starts, _STEPS)
        except np.linalg.LinAlgError:  # it cannot be stabilised, so it has no finite psi
            return {}
        obs, w = [torch.tensor(x)], torch.tensor(z, dtype=torch.float32).expand(len(x), -1)
        exact = regulator.psi(x, model.spec.env.actions.to_env(model.own_actions(obs, w).numpy()))
        error += np.abs(model.successor_features(obs, w).numpy() - exact).sum(0)
        size += np.abs(exact).sum(0)
    return _shares(error, size)


def _shares(error: np.ndarray, size: np.ndarray) -> dict[str, float]:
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
