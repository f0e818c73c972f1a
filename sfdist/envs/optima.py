"""What is known exactly of an environment: its finite MDP, and the best return of a task."""

import contextlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from sfdist.base.errors import SfdistError, user_code_failed
from sfdist.base.seeding import GlobalRandomness
from sfdist.envs.factory import DEFAULT_TIME_LIMIT, EnvFactory
from sfdist.envs.four_room import FourRoomSolver
from sfdist.tabular.env import FiniteMDPEnv
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import optimal_q

_NEUTRAL_WRAPPERS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)


def optimal_returns(factory: EnvFactory, gamma: float, tasks: np.ndarray) -> np.ndarray:
    """One for each task, or NaN. No optimum is better than a wrong one, so any doubt gives NaN."""
    from mo_gymnasium.envs.four_room import four_room  # slow to import, as it needs pygame

    unknown = np.full(len(tasks), np.nan)
    with _source_of_rewards(factory) as env:
        if type(env) is FiniteMDPEnv:
            mdp = env.mdp.with_gamma(gamma)
            return np.array(
                [mdp.start @ optimal_q(mdp, w, factory.time_limit).max(0) for w in tasks]
            )
        if type(env) is four_room.FourRoom and np.array_equal(env.maze, four_room.MAZE):
            solver = FourRoomSolver(env.maze, gamma)
            return np.array([solver.optimum(task, factory.time_limit) for task in tasks])
    # A front leaves out the dominated returns, which a negative weight may prefer.
    is_covered = (tasks >= 0).all(axis=1)
    if not is_covered.any() or (front := pareto_front(factory, gamma, tasks.shape[1])) is None:
        return unknown
    return np.where(is_covered, (tasks @ front.T).max(1), np.nan)


@lru_cache(maxsize=1)  # minecart's takes seconds
def pareto_front(factory: EnvFactory, gamma: float, dim: int) -> np.ndarray | None:
    """The environment's own, as [points, dim], if it has one that holds for this run."""
    is_cut_short = factory.time_limit < (factory.registered_time_limit or DEFAULT_TIME_LIMIT)
    with _source_of_rewards(factory) as env:
        if is_cut_short or not hasattr(env, "pareto_front"):
            return None
        return _front(env, gamma, dim)


def exact_mdp(factory: EnvFactory, gamma: float) -> FiniteMDP | None:
    """The MDP whose states are the environment's observations, if there is one."""
    with _source_of_rewards(factory) as env:
        return env.mdp.with_gamma(gamma) if type(env) is FiniteMDPEnv else None


@contextlib.contextmanager
def _source_of_rewards(factory: EnvFactory) -> Iterator[Any]:
    """The outermost layer of the environment that may change its rewards, or None."""
    if factory.config.cumulants != "reward":
        yield None
        return
    with GlobalRandomness(0).active(), contextlib.closing(factory.make()) as adapter:
        env = adapter.gym_env
        while isinstance(env, _NEUTRAL_WRAPPERS):
            env = env.env
        yield env


def _front(env: Any, gamma: float, dim: int) -> np.ndarray:
    try:
        front = np.array(env.pareto_front(gamma=gamma), dtype=np.float64)
    except Exception as error:
        raise user_code_failed(f"The environment's pareto_front(gamma={gamma})", error) from None
    if front.ndim != 2 or front.shape[1] != dim:
        raise SfdistError(f"pareto_front must give [points, {dim}], not {list(front.shape)}")
    return front
