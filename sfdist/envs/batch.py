"""Copies of an environment that are stepped together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from sfdist.base.seeding import draw_seed
from sfdist.base.state import State
from sfdist.data.transitions import EnvSpec
from sfdist.envs.adapter import CumulantEnv

Fence = Callable[[int], AbstractContextManager[Any]]  # for a copy, what its calls are made inside
NO_ENVS = np.zeros(0, np.int64)


class Steps(NamedTuple):
    """One transition for each of these copies, in rising order."""

    envs: np.ndarray
    obs: np.ndarray
    cumulants: np.ndarray  # float64
    next_obs: np.ndarray  # where an episode ends, its last observation
    terminated: np.ndarray
    truncated: np.ndarray
    is_cut_short: np.ndarray | bool = False  # for another copy's sake, so it is no whole episode


class Start(NamedTuple):
    """What `reset` gives to one copy."""

    env: int
    seed: int
    options: dict[str, Any]


class EnvBatch(ABC):
    seeds_each: bool  # or else `reset` begins all copies anew, from the first one's seed
    can_cut: bool  # whether `restart` may name a copy whose episode goes on

    def __init__(self, spec: EnvSpec, count: int) -> None:
        self.spec = spec
        self.obs = np.zeros(count, spec.observations.dtype)  # what each must act on, kept in place
        self.age = np.zeros(count, np.int64)  # the steps of each one's episode so far

    def __len__(self) -> int:
        return len(self.obs)

    @abstractmethod
    def reset(self, starts: Sequence[Start], fence: Fence = nullcontext) -> None: ...

    @abstractmethod
    def restart(self, envs: np.ndarray, rng: np.random.Generator) -> None:
        """Begins their next episodes, with whatever seeds."""

    @abstractmethod
    def step(self, actions: np.ndarray, envs: np.ndarray, fence: Fence = nullcontext) -> Steps:
        """Takes a legal action for every copy, but need not step any beyond `envs`."""

    @abstractmethod
    def close(self) -> None: ...

    def info(self, env: int) -> Any:
        """Of the copy's latest step or reset, where resets can have options."""
        raise NotImplementedError

    def reopen(self) -> np.ndarray:
        """Takes up episodes whose copy was closed. Returns those that must begin anew."""
        return NO_ENVS

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> np.ndarray:
        """Returns the copies whose episodes are lost, and must begin anew."""
        return np.arange(len(self))


class EnvList(EnvBatch):
    """Single environments, stepped in turn."""

    seeds_each = can_cut = True

    def __init__(self, spec: EnvSpec, envs: list[CumulantEnv]) -> None:
        super().__init__(spec, len(envs))
        self._envs = envs
        for env in envs:
            env.num_cumulants = spec.num_cumulants
        self._seeds = [0] * len(envs)
        self._actions: list[list[Any]] = [[] for _ in envs]  # of each episode so far

    def reset(self, starts: Sequence[Start], fence: Fence = nullcontext) -> None:
        for env, seed, options in starts:
            with fence(env):
                self.obs[env] = self._envs[env].reset(seed, **options)
            self._seeds[env], self._actions[env], self.age[env] = seed, [], 0

    def restart(self, envs: np.ndarray, rng: np.random.Generator) -> None:
        self.reset([Start(env, draw_seed(rng), {}) for env in envs.tolist()])

    def step(self, actions: np.ndarray, envs: np.ndarray, fence: Fence = nullcontext) -> Steps:
        results = []
        for env, action in zip(envs.tolist(), actions[envs].tolist(), strict=True):
            with fence(env):
                results.append(self._envs[env].step(action))
            self._actions[env].append(action)
        records, cumulants, terminated, truncated = zip(*results, strict=True)
        obs, next_obs = self.obs[envs], np.array(list(records), self.obs.dtype)
        self.obs[envs] = next_obs
        self.age[envs] += 1
        ends = np.array(terminated), np.array(truncated)
        return Steps(envs, obs, np.array(cumulants), next_obs, *ends)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def info(self, env: int) -> Any:
        return self._envs[env].info

    def reopen(self) -> np.ndarray:
        closed = (index for index, env in enumerate(self._envs) if not env.is_open)
        return np.array([env for env in closed if not self._play_again(env)], np.int64)

    def state_dict(self) -> State:
        """An environment cannot be saved, but its episode can be played again."""
        actions = [list(each) for each in self._actions]
        return {"reset_seeds": list(self._seeds), "actions": actions, "obs": self.obs.copy()}

    def load_state_dict(self, state: State) -> np.ndarray:
        if "reset_seeds" not in state:  # the environment had a batched form then
            return super().load_state_dict(state)
        self._seeds, self._actions = state["reset_seeds"], state["actions"]
        self.obs[:], self.age[:] = state["obs"], list(map(len, self._actions))
        return np.flatnonzero([not self._play_again(env) for env in range(len(self))])

    def _play_again(self, index: int) -> bool:
        """Whether the episode so far leads to the same observation."""
        env = self._envs[index]
        obs = env.reset(self._seeds[index])
        for action in self._actions[index]:
            if not env.allows(action):
                return False
            obs, _, terminated, truncated = env.step(action)
            if terminated or truncated:
                return False
        return bool(np.array([obs], self.obs.dtype) == self.obs[index : index + 1])
