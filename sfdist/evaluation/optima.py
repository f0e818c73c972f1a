"""The best return of each task in a suite, where that is known."""

import numpy as np

from sfdist.envs.factory import EnvFactory
from sfdist.envs.optima import exact_mdp, optimal_returns
from sfdist.evaluation.examples import Examples
from sfdist.evaluation.suite import Suite
from sfdist.evaluation.tasks import GoalTask
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import optimal_q


def suite_optima(suite: Suite, factory: EnvFactory, gamma: float) -> np.ndarray:
    """[tasks], NaN where unknown."""
    if (weights := suite.weights) is not None:
        return optimal_returns(factory, gamma, weights)
    tasks = [] if isinstance(suite.tasks, Examples) else suite.tasks
    goals = [task.record.item()[0] for task in tasks if isinstance(task, GoalTask)]
    if not goals or (mdp := exact_mdp(factory, gamma)) is None:
        return np.full(len(suite.labels), np.nan)
    return np.array([_goal_optimum(mdp, goal, factory.time_limit) for goal in goals])


def _goal_optimum(mdp: FiniteMDP, goal: int, time_limit: int) -> float:
    arrives = mdp.expect_next(1.0 * (np.arange(mdp.num_states) == goal)) * ~mdp.is_terminal
    paying = FiniteMDP(mdp.transitions, arrives, mdp.gamma)
    return float(mdp.start @ optimal_q(paying, horizon=time_limit).max(0))
