"""The loop in which a player steps a batch of environments, episode after episode."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import Protocol

import numpy as np

from sfdist.base.seeding import draw_seed
from sfdist.data.transitions import Rollout, Transitions
from sfdist.envs.batch import EnvBatch, Start


class Player(Protocol):
    def begin(self, envs: np.ndarray) -> None:
        """These copies begin new episodes."""

    def act(self, obs: np.ndarray) -> np.ndarray:
        """A legal action for every copy. Some may not be taken."""

    def observe(self, envs: np.ndarray, rows: Transitions, age: np.ndarray) -> None:
        """The steps that were taken. It may fill in their tasks, and truncate their episodes."""


class Rollouts:
    def __init__(
        self, envs: EnvBatch, player: Player, rng: np.random.Generator, first_id: int = 0
    ) -> None:
        self._envs, self._player, self._rng, self._first_id = envs, player, rng, first_id
        self._everyone = np.arange(len(envs))
        # Steps beyond those that were asked for, as a `VectorEnv` moves all its copies at once.
        self._spare = self._buffer(0)
        self.begin(self._everyone)

    def begin(self, envs: np.ndarray) -> None:
        """New episodes from new seeds, at the start or for those that were lost."""
        if len(envs):
            self._player.begin(envs)
            self._envs.reset([Start(env, draw_seed(self._rng), {}) for env in envs.tolist()])

    def take(self, steps: int) -> tuple[Rollout, np.ndarray]:
        """Exactly so many steps, and the number of each in its episode, from one."""
        self.begin(self._envs.reopen())
        spare, filled = self._spare, len(self._spare[0])
        rows, env, age = buffer = self._buffer(max(steps, filled) + len(self._envs))
        for column, earlier in zip(_columns(buffer), _columns(spare), strict=True):
            column[:filled] = earlier
        while filled < steps:
            filled += self._round(steps - filled, rows[filled:], env[filled:], age[filled:])
        left = np.arange(steps, filled)
        self._spare = rows[left], env[left], age[left]
        order = np.argsort(env[:steps], kind="stable")
        return Rollout(rows[order], env[order] + self._first_id, age[order] == 1), age[order]

    def _round(self, wanted: int, rows: Transitions, env: np.ndarray, age: np.ndarray) -> int:
        """Writes one step of each copy that moves. Returns how many did."""
        actions, ages = self._player.act(self._envs.obs), self._envs.age + 1
        steps = self._envs.step(actions, self._everyone[:wanted])
        envs, count = steps.envs, len(steps.envs)
        rows = rows[:count]
        env[:count], age[:count], rows.action[:] = envs, ages[envs], actions[envs]
        rows.obs[:], rows.cumulants[:], rows.next_obs[:] = (
            steps.obs,
            steps.cumulants,
            steps.next_obs,
        )
        rows.terminated[:], rows.truncated[:] = steps.terminated, steps.truncated
        self._player.observe(envs, rows, age[:count])
        rows.truncated[:] |= steps.is_cut_short
        if len(ended := envs[rows.terminated | rows.truncated]):
            self._player.begin(ended)
            self._envs.restart(ended, self._rng)
        return count

    def _buffer(self, count: int) -> tuple[Transitions, np.ndarray, np.ndarray]:
        rows = Transitions.empty(self._envs.spec, count)
        rows = replace(rows, cumulants=rows.cumulants.astype(np.float64))
        return rows, np.zeros(count, np.int64), np.zeros(count, np.int64)


def _columns(buffer: tuple[Transitions, np.ndarray, np.ndarray]) -> list[np.ndarray]:
    rows, env, age = buffer
    return [*vars(rows).values(), env, age]


def episodes_of(rollouts: Iterable[Rollout]) -> Generator[Transitions, None, None]:
    """Each episode as it ends, and at last those that the steps have run out in."""
    begun = defaultdict[int, list[Transitions]](list)
    for rollout in rollouts:
        rows, is_new_env = rollout.transitions, np.diff(rollout.env_id, prepend=-1) != 0
        cuts = [*np.flatnonzero(rollout.is_first | is_new_env), len(rows)]
        for first, stop in itertools.pairwise(cuts):
            begun[env_id := int(rollout.env_id[first])].append(rows[first:stop])
            if rows.terminated[stop - 1] or rows.truncated[stop - 1]:
                yield Transitions.concatenate(begun.pop(env_id))
    for parts in begun.values():
        (episode := Transitions.concatenate(parts)).truncated[-1] = True
        yield episode
