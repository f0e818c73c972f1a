"""The best discounted return of a task, where that is known."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from sfdist.envs.factory import DEFAULT_TIME_LIMIT, EnvFactory
from sfdist.envs.four_room import FourRoomSolver
from sfdist.errors import SfdistError, user_code_failed
from sfdist.seeding import GlobalRandomness

_NEUTRAL_WRAPPERS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)


def optimal_returns(factory: EnvFactory, gamma: float, tasks: np.ndarray) -> np.ndarray:
    """One for each task, or NaN. No optimum is better than a wrong one, so any doubt gives NaN."""
    from mo_gymnasium.envs.four_room import four_room  # slow to import, as it needs pygame

    unknown = np.full(len(tasks), np.nan)
    if factory.config.cumulants != "reward":
        return unknown
    with GlobalRandomness(0).active(), contextlib.closing(factory.make()) as adapter:
        env: Any = adapter.gym_env
        while isinstance(env, _NEUTRAL_WRAPPERS):  # any other wrapper may change the rewards
            env = env.env
        if type(env) is four_room.FourRoom and np.array_equal(env.maze, four_room.MAZE):
            solver = FourRoomSolver(env.maze, gamma)
            return np.array([solver.optimum(task, factory.time_limit) for task in tasks])
        is_cut_short = factory.time_limit < (factory.registered_time_limit or DEFAULT_TIME_LIMIT)
        # A front leaves out the dominated returns, which a negative weight may prefer.
        is_covered = (tasks >= 0).all(axis=1)
        if not hasattr(env, "pareto_front") or is_cut_short or not is_covered.any():
            return unknown
        return np.where(is_covered, (tasks @ _front(env, gamma, tasks.shape[1]).T).max(1), np.nan)


def _front(env: Any, gamma: float, dim: int) -> np.ndarray:
    try:
        front = np.array(env.pareto_front(gamma=gamma), dtype=np.float64)
    except Exception as error:
        raise user_code_failed(f"The environment's pareto_front(gamma={gamma})", error) from None
    if front.ndim != 2 or front.shape[1] != dim:
        raise SfdistError(f"pareto_front must give [points, {dim}], not {list(front.shape)}")
    return front
