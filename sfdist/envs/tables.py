"""The transition tables of environments, as Gymnasium's toy-text ones give them in `P`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from sfdist.base.errors import InputError, SfdistError
from sfdist.base.seeding import GlobalRandomness
from sfdist.envs.factory import EnvFactory
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import optimal_q
from sfdist.tabular.sources import table_mdp

_MOST_PAIRS = 10**6  # of a state and an action
_CHECKED_STEPS = 300
_RISK = 0.1  # of being killed on an enemy's cell of resource-gathering


@dataclass(frozen=True)
class Table:
    outcomes: Any  # [state][action]: a list of (chance, next state, reward, terminated)
    states: int
    actions: range
    start: np.ndarray | None
    legal: np.ndarray | None = None  # [states, actions]

    def mdp(self, gamma: float, goal: int | None = None) -> FiniteMDP:
        outcomes = self.outcomes
        if self.legal is not None:  # an illegal action is given the outcomes of a legal one
            played = np.where(
                self.legal, self.actions, self.actions[0] + self.legal.argmax(1)[:, None]
            )
            outcomes = [
                {
                    action: outcomes[state][other]
                    for action, other in zip(self.actions, row, strict=True)
                }
                for state, row in enumerate(played.tolist())
            ]
        return table_mdp(outcomes, self.states, self.actions, gamma, self.start, goal)


def checked_table(env: Any, factory: EnvFactory) -> Table:
    """The `P` of this copy, if another one follows it. Else raises an InputError that says why."""
    space, first = env.observation_space, int(env.action_space.start)
    if not isinstance(space, spaces.Discrete) or space.start:
        raise InputError("its observations are not the states 0, 1, ... of its table P")
    if getattr(env, "fickle_passenger", False):
        raise InputError("its table P leaves out fickle_passenger")
    if sum("step" in vars(kind) for kind in type(env).__mro__ if kind is not Env) > 1:
        raise InputError("it overrides the step that its table P describes")
    if int(space.n) * int(env.action_space.n) > _MOST_PAIRS:
        raise InputError(f"its table P has more than {_MOST_PAIRS:,} pairs of state and action")
    actions = range(first, first + int(env.action_space.n))
    if factory.config.action_mask and not callable(getattr(env, "action_mask", None)):
        raise InputError(
            "it has no method action_mask(state) to say which of P's actions are legal"
        )
    table = Table(env.P, int(space.n), actions, getattr(env, "initial_state_distrib", None))
    try:
        if factory.config.action_mask:
            table = replace(
                table, legal=np.array(list(map(env.action_mask, range(table.states)))) == 1
            )
        is_followed = _is_followed(table, factory)
    except (SfdistError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"its P is not a table such as FrozenLake's ({error!s:.100})") from None
    if not is_followed:
        raise InputError("its steps differ from its table P, or each copy has another table")
    return table


def first_states(factory: EnvFactory, seeds: Sequence[Sequence[int]]) -> list[list[int]]:
    with closing(factory.make()) as env:

        def first(seed: int) -> int:
            with GlobalRandomness(seed).active():
                return int(env.reset(seed)[0])

        return [list(map(first, each)) for each in seeds]


def _is_followed(table: Table, factory: EnvFactory) -> bool:
    """Two steps in three are greedy, since random ones seldom reach a reward."""
    mdp, rng = table.mdp(gamma=0.95), np.random.default_rng(0)
    greedy = optimal_q(mdp, np.ones(mdp.features.shape[2]), horizon=100).argmax(0)
    with GlobalRandomness(0).active(), closing(factory.make()) as env:
        if repr(getattr(env.gym_env.unwrapped, "P", table.outcomes)) != repr(table.outcomes):
            return False
        state = None
        for seed in range(_CHECKED_STEPS):
            if state is None:
                state = int(env.reset(seed)[0])
                if table.start is not None and not table.start[state]:
                    return False
            if table.legal is not None and (table.legal[state] != env.masks).any():
                return False
            is_greedy = rng.random() < 2 / 3 and env.allows(greedy[state])
            action = int(greedy[state] if is_greedy else env.random_action(rng))
            (to, *_), pay, ends, is_cut = env.step(action)
            if not any(
                chance > 0 and (following, bool(is_last)) == (to, ends) and np.allclose(reward, pay)
                for chance, following, reward, is_last in table.outcomes[state][
                    table.actions[action]
                ]
            ):
                return False
            state = None if ends or is_cut else int(to)
    return True


def resource_gathering(env: Any) -> Table:
    """MO-Gymnasium's. A state is a cell, and whether the gold and the gem are held."""
    rows, columns = env.map.shape
    states = product(range(rows), range(columns), (0, 1), (0, 1))
    index: dict[Any, int] = {state: i for i, state in enumerate(states)}

    def outcomes(state: tuple[int, ...], action: int) -> list[Any]:
        row, column = np.clip(state[:2] + env.dir[action], 0, (rows - 1, columns - 1))
        cell = env.map[row, column]
        gold, gem = state[2] or cell == "R1", state[3] or cell == "R2"
        to, risk = index[row, column, gold, gem], _RISK * cell.startswith("E")
        if cell == "H":
            return [(1.0, to, (0, gold, gem), True)]
        return [(1 - risk, to, (0, 0, 0), False), (risk, to, (-1, 0, 0), True)]

    table = [[outcomes(state, action) for action in env.dir] for state in index]
    start = 1.0 * (np.arange(len(index)) == index[*env.initial_pos, 0, 0])
    return Table(table, len(index), range(len(env.dir)), start)
