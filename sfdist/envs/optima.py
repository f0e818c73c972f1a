"""What is known exactly of an environment: its finite MDP, and the best return of a task."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeGuard

import gymnasium as gym
import numpy as np

from sfdist.base.errors import InputError, SfdistError, user_code_failed
from sfdist.base.seeding import GlobalRandomness
from sfdist.envs import tables
from sfdist.envs.autoreset import OneCopy
from sfdist.envs.factory import EnvFactory
from sfdist.envs.four_room import FourRoomSolver
from sfdist.envs.grid import FourRoomsGrid
from sfdist.envs.layers import NEUTRAL_WRAPPERS, layers, time_limits
from sfdist.envs.linear_quadratic import LinearQuadratic, Regulator
from sfdist.envs.making import DEFAULT_TIME_LIMIT
from sfdist.tabular.env import FiniteMDPEnv
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import optimal_q

Source = Literal["exact", "front", "approximate front", "none"]
Seeds = Callable[[], Sequence[Sequence[int]]]  # gives the reset seeds of each task's episodes

_MO_GYMNASIUM = "mo_gymnasium.envs."
_RESOURCE_GATHERING, _MINECART = "ResourceGathering", "Minecart"


@dataclass(frozen=True)
class Optima:
    values: np.ndarray  # [tasks], NaN where unknown
    source: Source
    gap: str = ""  # why some are unknown, and what would give them
    front: np.ndarray | None = None  # the environment's own, as [points, cumulants]
    are_costs: bool = False  # no return is ever above zero, so a score is optimum over return

    @classmethod
    def unknown(cls, tasks: int, gap: str) -> "Optima":
        return cls(np.full(tasks, np.nan), "none", gap)


def task_optima(factory: EnvFactory, gamma: float, tasks: np.ndarray, seeds: Seeds) -> Optima:
    """No optimum is better than a wrong one, so any doubt leaves it unknown."""
    try:
        with _source_of_rewards(factory) as (env, horizon):
            if type(env) is LinearQuadratic:
                return _by_riccati(env, gamma, tasks, seeds, horizon)
            if _is_four_room(env):
                solver = FourRoomSolver(env.maze, gamma)
                return Optima(np.array([solver.optimum(w, horizon) for w in tasks]), "exact")
            if not (_has_table(env) or _is_builtin(env, _RESOURCE_GATHERING)):
                return _by_front(env, factory, horizon, gamma, tasks)
        mdp, has_start = _mdp_of(env, factory, gamma)
    except _Unknown as reason:
        return Optima.unknown(len(tasks), str(reason))
    values = (optimal_q(mdp, w, horizon).max(0) for w in tasks)
    return Optima(_from_the_start(values, mdp if has_start else None, factory, seeds), "exact")


def goal_optima(factory: EnvFactory, gamma: float, goals: Sequence[int], seeds: Seeds) -> Optima:
    try:
        with _source_of_rewards(factory) as (env, horizon):
            if not _has_table(env):
                raise _Unknown(
                    "the best return of a goal needs a transition table P, as FrozenLake has"
                )
        if _is_finite_mdp(env):
            mdp, has_start = env.mdp.with_gamma(gamma), True
            arrivals = (mdp.expect_next(1.0 * (np.arange(mdp.num_states) == g)) for g in goals)
            paying = (
                FiniteMDP(mdp.transitions, each * ~mdp.is_terminal, gamma) for each in arrivals
            )
        else:
            table = _table(env, factory)
            mdp, has_start = table.mdp(gamma), table.start is not None
            paying = (table.mdp(gamma, goal) for goal in goals)
    except _Unknown as reason:
        return Optima.unknown(len(goals), str(reason))
    values = (optimal_q(each, horizon=horizon).max(0) for each in paying)
    return Optima(_from_the_start(values, mdp if has_start else None, factory, seeds), "exact")


def exact_mdp(factory: EnvFactory, gamma: float) -> FiniteMDP | None:
    """The MDP whose states are the environment's observations, if it is one of ours."""
    with contextlib.suppress(_Unknown), _source_of_rewards(factory) as (env, _):
        return env.mdp.with_gamma(gamma) if _is_finite_mdp(env) else None
    return None


def linear_system(factory: EnvFactory) -> LinearQuadratic | None:
    with contextlib.suppress(_Unknown), _source_of_rewards(factory) as (env, _):
        return env if type(env) is LinearQuadratic else None
    return None


def solvable_mdp(factory: EnvFactory, gamma: float) -> tuple[FiniteMDP, int] | None:
    """An MDP with the environment's rewards and first states, and the time limit."""
    with contextlib.suppress(_Unknown):
        with _source_of_rewards(factory) as (env, horizon):
            if _is_four_room(env):
                return FourRoomSolver(env.maze, gamma).mdp, horizon
            if not (_has_table(env) or _is_builtin(env, _RESOURCE_GATHERING)):
                return None
        mdp, has_start = _mdp_of(env, factory, gamma)
        return (mdp, horizon) if has_start else None
    return None


class _Unknown(Exception):
    pass


@contextlib.contextmanager
def _source_of_rewards(factory: EnvFactory) -> Iterator[tuple[Any, int]]:
    """The outermost layer of the environment that may change its rewards, and the time limit."""
    if factory.config.cumulants != "reward":
        raise _Unknown(
            "an optimum is known only for env.cumulants=reward, so return them as the reward"
        )
    with GlobalRandomness(0).active(), contextlib.closing(factory.make()) as adapter:
        env = next(each for each in layers(adapter.gym_env) if type(each) not in NEUTRAL_WRAPPERS)
        yield env, min(time_limits(adapter.gym_env), default=factory.time_limit)


def _has_table(env: Any) -> bool:
    return _is_finite_mdp(env) or (
        hasattr(env, "P")
        and isinstance(env.action_space, gym.spaces.Discrete)
        and not hasattr(env, "pareto_front")
    )


def _table(env: Any, factory: EnvFactory) -> tables.Table:
    try:
        return tables.checked_table(env, factory)
    except InputError as reason:
        raise _Unknown(f"{factory.config.id} cannot be solved, as {reason}") from None


def _mdp_of(env: Any, factory: EnvFactory, gamma: float) -> tuple[FiniteMDP, bool]:
    """And whether its `start` is the environment's."""
    if _is_finite_mdp(env):
        return env.mdp.with_gamma(gamma), True
    is_known = _is_builtin(env, _RESOURCE_GATHERING)
    table = tables.resource_gathering(env) if is_known else _table(env, factory)
    return table.mdp(gamma), table.start is not None


def _from_the_start(
    values: Iterator[np.ndarray], mdp: FiniteMDP | None, factory: EnvFactory, seeds: Seeds
) -> np.ndarray:
    """Over the MDP's first states, or with none over those of each task's own episodes."""
    if mdp:
        return np.array([mdp.start @ each for each in values])
    firsts = tables.first_states(factory, seeds())
    return np.array([each[first].mean() for each, first in zip(values, firsts, strict=True)])


def _by_riccati(
    env: LinearQuadratic, gamma: float, tasks: np.ndarray, seeds: Seeds, horizon: int
) -> Optima:
    starts = (np.array([env.reset(seed=seed)[0] for seed in each]) for each in seeds())
    values = [
        Regulator(env, w, gamma).optimum(x, horizon) for w, x in zip(tasks, starts, strict=True)
    ]
    gap = "the Riccati equation holds only if costs are positive and its actions within the bound"
    return Optima(np.array(values), "exact", gap, are_costs=True)


def _by_front(
    env: Any, factory: EnvFactory, horizon: int, gamma: float, tasks: np.ndarray
) -> Optima:
    if not hasattr(env, "pareto_front"):
        who = factory.config.id
        if isinstance(env, OneCopy):
            raise _Unknown(f"the VectorEnv of {who} has no method pareto_front(gamma) of its own")
        if isinstance(env, gym.Wrapper):
            who = f"the wrapper {type(env).__name__}, which may change the rewards,"
        raise _Unknown(
            f"{who} has no method pareto_front(gamma) and no transition table P; either gives one"
        )
    limits = (
        spec.max_episode_steps or DEFAULT_TIME_LIMIT
        for spec in gym.registry.values()
        if spec.entry_point == f"{type(env).__module__}:{type(env).__name__}"
        and type(env).__module__.startswith(_MO_GYMNASIUM)
    )
    needed = min(limits, default=factory.registered_time_limit or DEFAULT_TIME_LIMIT)
    if horizon < needed:
        raise _Unknown(
            f"the front holds for episodes of {needed:,} steps or more, not of {horizon:,}"
        )
    front = _front(env, gamma, tasks.shape[1])
    values = np.where((tasks >= 0).all(axis=1), (tasks @ front.T).max(1), np.nan)
    gap = "a front leaves out the returns that a negative weight prefers; use tasks.kind=simplex"
    # These two list the returns of a few chosen routes.
    names = {
        kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith(_MO_GYMNASIUM)
    }
    is_approximate = not names.isdisjoint({_MINECART, _RESOURCE_GATHERING})
    return Optima(values, "approximate front" if is_approximate else "front", gap, front)


def _is_builtin(env: Any, name: str) -> bool:
    return type(env).__name__ == name and type(env).__module__.startswith(_MO_GYMNASIUM)


def _is_four_room(env: Any) -> bool:
    """With its standard maze."""
    if not _is_builtin(env, "FourRoom"):
        return False
    from mo_gymnasium.envs.four_room import four_room  # slow to import, as it needs pygame

    return np.array_equal(env.maze, four_room.MAZE)


def _front(env: Any, gamma: float, dim: int) -> np.ndarray:
    try:
        front = np.array(env.pareto_front(gamma=gamma), dtype=np.float64)
    except Exception as error:
        raise user_code_failed(f"The environment's pareto_front(gamma={gamma})", error) from None
    if front.ndim != 2 or front.shape[1] != dim:
        raise SfdistError(f"pareto_front must give [points, {dim}], not {list(front.shape)}")
    return front


def _is_finite_mdp(env: object) -> TypeGuard[FiniteMDPEnv]:
    """A user's subclass may not step as its MDP says."""
    return type(env) in (FiniteMDPEnv, FourRoomsGrid)
