"""From `env.*` settings to environments, in this process or in an actor."""

import contextlib
import copy
import re
import warnings
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from sfdist.base import plugins
from sfdist.base.errors import InputError, user_code_failed
from sfdist.base.seeding import GlobalRandomness, seeded_globals
from sfdist.config.schema import EnvConfig
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.adapter import CumulantEnv, ExclusiveEnv
from sfdist.envs.hosting import Guest
from sfdist.envs.layers import time_limits

DEFAULT_TIME_LIMIT = 500


class EnvFactory:
    """Carries the registration with it, so an id registered in the driver works in every actor."""

    def __init__(self, config: EnvConfig, takes_scalar: bool = False) -> None:
        if config.id is None:
            raise InputError(
                "env.id: is needed here. For a run that had none, add one, as in env.id=CartPole-v1"
            )
        self.config, self.id = config, config.id
        self._guest: Guest | None = None
        self._takes_scalar = takes_scalar  # a scalar reward then counts as one cumulant
        self._registration = plugins.find_registration(self.id)
        if "max_episode_steps" in config.kwargs:
            raise InputError("env.kwargs.max_episode_steps: set env.max_episode_steps instead")
        if self._registration.id == plugins.FACTORY_ID:  # it may set a time limit itself
            with contextlib.closing(self._make_unwrapped(time_limit=None)) as env:
                self._registration.max_episode_steps = min(time_limits(env), default=None)
        self.registered_time_limit = self._registration.max_episode_steps
        self.own_time_limit = self.registered_time_limit or DEFAULT_TIME_LIMIT
        self.time_limit = config.max_episode_steps or self.own_time_limit

    def make(self) -> CumulantEnv:
        kind = ExclusiveEnv if self.config.single_instance else CumulantEnv
        env = kind(self._make_wrapped, self.config, self._takes_scalar)
        if self._guest:
            env.host(self._guest)
        return env

    def _make_wrapped(self) -> gym.Env[Any, Any]:
        env = self._make_unwrapped(self.time_limit)
        for wrapper in self.config.wrappers:
            with seeded_globals(0), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*precision lowered")
                env = plugins.construct(wrapper.id, "env.wrappers", env, wrapper.kwargs)
            if not isinstance(env, gym.Env):
                raise InputError(
                    f"env.wrappers: {wrapper.id} must give a gymnasium.Env, not {env!r:.80}"
                )
        return env

    def _make_unwrapped(self, time_limit: int | None) -> gym.Env[Any, Any]:
        plugins.import_registrations(self.id)
        # Gymnasium's checker objects to vector rewards; the adapter makes the checks that matter.
        registered = replace(self._registration, disable_env_checker=True)
        try:
            # A layout that is drawn in the constructor must be the same in every copy.
            with seeded_globals(0), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*precision lowered")
                kwargs = plugins.env_kwargs(registered, self.config.kwargs)
                return gym.make(registered, max_episode_steps=time_limit, **kwargs)
        except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
            extra = ". Run pip install 'sfdist[mujoco]'" * ("mujoco" in str(error).lower())
            raise InputError(
                f"env.id: {self.config.id} cannot be imported: {error}{extra}"
            ) from None
        except Exception as error:
            if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
                raise InputError(f"env.kwargs: {str(error).split(' was raised')[0]}") from None
            if isinstance(error, TypeError) and re.search(
                "required .*argument|must inherit", str(error)
            ):
                raise InputError(f"env.id: {str(error).split(' was raised')[0]}") from None
            raise user_code_failed(f"Making {self.config.id}", error) from None

    def with_kwargs(self, **more: Any) -> Self:
        other = copy.copy(self)
        other.config = self.config.model_copy(update={"kwargs": self.config.kwargs | more})
        return other

    def hosting(self, guest: Guest) -> Self:
        other = copy.copy(self)
        other._guest = guest
        return other

    def first_step(self) -> tuple[EnvSpec, Transitions]:
        """Take one step, to learn the spaces and to meet a broken environment early."""
        with GlobalRandomness(0).active(), contextlib.closing(self.make()) as env:
            obs = env.reset(seed=0)
            action = env.actions.zeros(1) if env.masks is None else env.actions.best(env.masks)
            step = env.step(action[0])
        both = np.array([obs, step.obs], env.layout.dtype)
        row = Transitions.of_steps(both[:1], action, both[1:], step.cumulants[None])
        return EnvSpec(env.layout, env.actions, len(step.cumulants), self.config.action_mask), row
