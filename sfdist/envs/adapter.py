"""One Gymnasium environment that gives cumulants, with its contract checked at every step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sfdist.base import plugins
from sfdist.base.errors import InputError, SfdistError, user_code_failed
from sfdist.data.spaces import ObservationLayout

Record = tuple[np.ndarray, ...]
CumulantFunction = Callable[[Any, int, Any, Any, dict[str, Any]], Any]


class Step(NamedTuple):
    obs: Record
    cumulants: np.ndarray
    terminated: bool
    truncated: bool


class CumulantEnv:
    """Never resets by itself, counts actions from zero and copies every observation."""

    def __init__(self, env: gym.Env[Any, Any], name: str, source: str, takes_scalar: bool) -> None:
        if not isinstance(env.action_space, gym.spaces.Discrete):
            kind = "continuous" if isinstance(env.action_space, gym.spaces.Box) else "composite"
            raise InputError(
                f"env.id: {name} has {kind} actions, {env.action_space}; "
                "sfdist needs a Discrete action space"
            )
        self.gym_env = env
        self.layout = ObservationLayout(env.observation_space)
        self.num_actions = int(env.action_space.n)
        self.first_action = int(env.action_space.start)
        self.num_cumulants: int | None = None  # the first step tells, and the rest must agree
        self._name = name
        self._source = source
        self._takes_scalar = takes_scalar
        self._function: CumulantFunction | None = None
        if source != "reward" and not source.startswith("info:"):
            self._function = plugins.resolve(source, "env.cumulants")
        self._obs: Record = ()
        self._seed = self._steps = 0

    def reset(self, seed: int) -> Record:
        self._seed, self._steps = seed, 0
        try:
            obs, _ = self.gym_env.reset(seed=seed)
        except Exception as error:
            raise user_code_failed(f"{self._name}, in reset(seed={seed}),", error) from None
        self._obs = self._record(obs)
        return self._obs

    def step(self, action: int) -> Step:
        self._steps += 1
        env_action = self.first_action + int(action)
        try:
            obs, reward, terminated, truncated, info = self.gym_env.step(env_action)
            terminated, truncated = bool(terminated), bool(truncated)
        except Exception as error:
            raise user_code_failed(f"{self._name}, {self._where()},", error) from None
        cumulants = self._checked(self._cumulants(env_action, obs, reward, info))
        self._obs = self._record(obs)
        return Step(self._obs, cumulants, terminated, truncated)

    def close(self) -> None:
        self.gym_env.close()

    def _record(self, obs: Any) -> Record:
        try:
            record = self.layout.record(obs)
        except InputError as error:
            raise SfdistError(f"{self._name}, {self._where()}: {error}") from None
        if any(leaf.dtype.kind == "f" and not np.isfinite(leaf).all() for leaf in record):
            raise SfdistError(f"{self._name} gave a NaN or infinite observation {self._where()}")
        return record

    def _cumulants(self, action: int, next_obs: Any, reward: Any, info: dict[str, Any]) -> Any:
        if self._source == "reward":
            return reward
        if self._function is None:
            key = self._source.removeprefix("info:")
            if key not in info:
                raise InputError(
                    f"env.cumulants: the info of {self._name} has no key {key!r} "
                    f"{self._where()}; it has {sorted(map(str, info))}"
                )
            return info[key]
        obs = self.layout.join(leaf[()] for leaf in self._obs)
        try:
            return self._function(obs, action, next_obs, reward, info)
        except Exception as error:
            raise user_code_failed(f"env.cumulants={self._source}", error) from None

    def _checked(self, given: Any) -> np.ndarray:
        try:
            cumulants = np.array(given, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(f"{self._gave(given)}, which is not a vector of numbers") from None
        if cumulants.ndim == 0 and self._takes_scalar:
            cumulants = cumulants[None]
        elif cumulants.ndim == 0:
            raise InputError(
                f"{self._gave(given)}, a scalar, but features.kind=given needs a vector reward. "
                "Set env.cumulants to info:KEY or module:function to take it from elsewhere, "
                "or learn the features with features.kind=laplacian"
            )
        if self.num_cumulants is None:
            self.num_cumulants = max(cumulants.size, 1)
        if cumulants.shape != (self.num_cumulants,):
            raise SfdistError(f"{self._gave(given)}, not a vector of {self.num_cumulants} numbers")
        if not all(map(math.isfinite, cumulants.tolist())):
            raise SfdistError(f"{self._gave(given)}: a NaN or infinite reward")
        return cumulants

    def _gave(self, value: Any) -> str:
        return f"env.cumulants={self._source}: {self._name} gave {value!s:.200} {self._where()}"

    def _where(self) -> str:
        return f"at step {self._steps} after reset(seed={self._seed})"
