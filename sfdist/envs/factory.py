"""From `env.*` settings to environments that give cumulants, checked at every step."""

import contextlib
import copy
import importlib
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs import registration

from sfdist.base import plugins
from sfdist.base.errors import InputError, SfdistError, suggestion, user_code_failed
from sfdist.base.seeding import GlobalRandomness, seeded_globals
from sfdist.config.schema import EnvConfig
from sfdist.data.spaces import ObservationLayout
from sfdist.data.transitions import EnvSpec, Transitions

DEFAULT_TIME_LIMIT = 500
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


class EnvFactory:
    """Carries the registration with it, so an id registered in the driver works in every actor."""

    def __init__(self, config: EnvConfig, takes_scalar: bool = False) -> None:
        self.config = config
        self._takes_scalar = takes_scalar  # a scalar reward then counts as one cumulant
        self._registration = _find_registration(config.id)
        if "max_episode_steps" in config.kwargs:
            raise InputError("env.kwargs.max_episode_steps: set env.max_episode_steps instead")
        self.registered_time_limit = self._registration.max_episode_steps
        self.time_limit = (
            config.max_episode_steps or self.registered_time_limit or DEFAULT_TIME_LIMIT
        )

    def make(self) -> CumulantEnv:
        _import_registrations(self.config.id)
        # Gymnasium's checker objects to vector rewards; the adapter makes the checks that matter.
        registered = replace(self._registration, disable_env_checker=True)
        try:
            # A layout that is drawn in the constructor must be the same in every copy.
            with seeded_globals(0), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*precision lowered")
                kwargs = plugins.env_kwargs(registered, self.config.kwargs)
                env = gym.make(registered, max_episode_steps=self.time_limit, **kwargs)
        except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
            raise InputError(f"env.id: {self.config.id} cannot be imported: {error}") from None
        except Exception as error:
            if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
                raise InputError(f"env.kwargs: {str(error).split(' was raised')[0]}") from None
            raise user_code_failed(f"Making {self.config.id}", error) from None
        return CumulantEnv(env, self.config.id, self.config.cumulants, self._takes_scalar)

    def with_kwargs(self, **more: Any) -> Self:
        other = copy.copy(self)
        other.config = self.config.model_copy(update={"kwargs": self.config.kwargs | more})
        return other

    def first_step(self) -> tuple[EnvSpec, Transitions]:
        """Take one step, to learn the spaces and to meet a broken environment early."""
        with GlobalRandomness(0).active(), contextlib.closing(self.make()) as env:
            obs, step = env.reset(seed=0), env.step(0)
        both = np.array([obs, step.obs], env.layout.dtype)
        row = Transitions.of_steps(both[:1], np.zeros(1, np.int64), both[1:], step.cumulants[None])
        return EnvSpec(env.layout, env.num_actions, env.first_action, len(step.cumulants)), row


def _import_registrations(env_id: str) -> None:
    importlib.import_module("mo_gymnasium")
    importlib.import_module("sfdist.tabular.env")
    module, _, _ = env_id.rpartition(":")
    if not module:
        return
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"env.id: cannot import {module}: {error}") from None
    except Exception as error:
        raise user_code_failed(f"env.id: importing {module}", error) from None


def _find_registration(env_id: str) -> registration.EnvSpec:
    _import_registrations(env_id)
    name = env_id.rpartition(":")[2]
    if name in gym.registry:
        return gym.registry[name]
    versions = [spec for spec in gym.registry.values() if spec.id == f"{name}-v{spec.version}"]
    if versions:  # as in gymnasium.make, no version means the newest
        return max(versions, key=lambda spec: spec.version or 0)
    hint = suggestion(name, gym.registry) or " For your own, write module:Id."
    raise InputError(f"env.id: no environment is registered as {name}.{hint}")
