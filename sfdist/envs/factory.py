"""From `env.*` settings to environments, in this process or in an actor."""

import contextlib
import copy
import warnings
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from sfdist.base import plugins
from sfdist.base.errors import InputError, SfdistError
from sfdist.base.seeding import GlobalRandomness, seeded_globals
from sfdist.config.schema import EnvConfig
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.adapter import CumulantEnv, ExclusiveEnv
from sfdist.envs.autoreset import OneCopy
from sfdist.envs.batch import EnvBatch, EnvList
from sfdist.envs.hosting import Guest
from sfdist.envs.layers import time_limits
from sfdist.envs.making import DEFAULT_TIME_LIMIT, VectorMaker, making
from sfdist.envs.vector import VectorBatch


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
        self._registration = copy.copy(plugins.find_registration(self.id))
        if "max_episode_steps" in config.kwargs:
            raise InputError("env.kwargs.max_episode_steps: set env.max_episode_steps instead")
        self._vector: VectorMaker | None = None
        self.why_single: str | None = None  # if the id has a batched form that cannot serve
        self._take_vector_form()
        may_set_own_limit = self._registration.id == plugins.FACTORY_ID or not self.has_single_form
        if may_set_own_limit and not self._registration.max_episode_steps:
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

    def make_batch(self, spec: EnvSpec, count: int) -> EnvBatch:
        if not (self._vector and self.is_batched):
            return self.make_list(spec, count)
        env = self._vector.make(count, self.time_limit)
        return VectorBatch(spec, env, self.config, self.time_limit)

    def make_list(self, spec: EnvSpec, count: int) -> EnvList:
        return EnvList(spec, [self.make() for _ in range(count)])

    @property
    def has_single_form(self) -> bool:
        return self._registration.entry_point is not None

    @property
    def is_batched(self) -> bool:
        return self._vector is not None and self._may_be_batched

    @property
    def _may_be_batched(self) -> bool:
        """Wrappers, a guest and a function that looks into its environment need single ones."""
        config, source = self.config, self.config.cumulants
        if config.single_instance or not config.batched:
            return False
        is_function = source != "reward" and not source.startswith("info:")
        function = is_function and plugins.resolve(source, "env.cumulants")
        looks_in = function and plugins.asks_for(function, "env", after=5)
        wrappers = config.wrappers or self._registration.additional_wrappers
        return not (wrappers or self._guest or looks_in)

    def _take_vector_form(self) -> None:
        """An id with both forms stays single unless its batched one is the same environment."""
        registered = self._registration
        if registered.id == plugins.FACTORY_ID or registered.entry_point is None:
            self._vector = VectorMaker.of(self.id, registered, self.config.kwargs)
            if self._vector:
                registered.entry_point, registered.vector_entry_point = None, self._vector.creator
                limit = registered.max_episode_steps or self._vector.default_time_limit
                registered.max_episode_steps = limit
        elif registered.vector_entry_point and self._may_be_batched:
            try:
                self._vector = self._twin(VectorMaker.of(self.id, registered, self.config.kwargs))
            except SfdistError as error:
                self.why_single = str(error).splitlines()[-1]

    def _twin(self, vector: VectorMaker | None) -> VectorMaker:
        assert vector
        with contextlib.closing(self._make_unwrapped(time_limit=None)) as env:
            spaces = env.observation_space, env.action_space
        with contextlib.closing(vector.make(1, self._registration.max_episode_steps).env) as batch:
            if (batch.single_observation_space, batch.single_action_space) != spaces:
                raise InputError("its spaces differ from the single form's")
        return vector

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
        if self._vector and not self.has_single_form:
            env = OneCopy(self._vector.make(1, time_limit))
            return gym.wrappers.TimeLimit(env, time_limit) if time_limit else env
        plugins.import_registrations(self.id)
        # Gymnasium's checker objects to vector rewards; the adapter makes the checks that matter.
        registered = replace(self._registration, disable_env_checker=True)
        with making(self.id):
            kwargs = plugins.env_kwargs(registered, self.config.kwargs)
            return gym.make(registered, max_episode_steps=time_limit, **kwargs)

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
