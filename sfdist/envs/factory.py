"""From `env.*` settings to environments, in this process or in an actor."""

import contextlib
import copy
import importlib
import warnings
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs import registration

from sfdist.base import plugins
from sfdist.base.errors import InputError, suggestion, user_code_failed
from sfdist.base.seeding import GlobalRandomness, seeded_globals
from sfdist.config.schema import EnvConfig
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.adapter import CumulantEnv

DEFAULT_TIME_LIMIT = 500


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

    def probe(self) -> EnvSpec:
        return self.first_step()[0]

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
