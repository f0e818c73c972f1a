"""From `env.*` settings to environments, in this process or in an actor."""

import contextlib
import copy
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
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
from sfdist.envs.autoreset import OneCopy, autoreset_of
from sfdist.envs.batch import EnvBatch, EnvList
from sfdist.envs.hosting import Guest
from sfdist.envs.layers import time_limits
from sfdist.envs.vector import VectorBatch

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
        self._registration = copy.copy(plugins.find_registration(self.id))
        if "max_episode_steps" in config.kwargs:
            raise InputError("env.kwargs.max_episode_steps: set env.max_episode_steps instead")
        self._vector_creator = self._find_vector_creator()
        if self._registration.id == plugins.FACTORY_ID or not (
            self._registration.entry_point or self._registration.max_episode_steps
        ):  # it may set a time limit itself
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

    def make_batch(self, spec: EnvSpec, count: int, seed: int) -> EnvBatch:
        """`seed` is for a simulator that takes one only when it is made."""
        if not self.is_batched:
            return self.make_list(spec, count)
        with self._making():
            env = autoreset_of(self._make_vector(count, self.time_limit, seed))
        return VectorBatch(spec, env, self.config, self.time_limit)

    def make_list(self, spec: EnvSpec, count: int) -> EnvList:
        return EnvList(spec, [self.make() for _ in range(count)])

    @property
    def has_single_form(self) -> bool:
        return self._registration.entry_point is not None

    @property
    def is_batched(self) -> bool:
        """Wrappers, a guest and a function that looks into its environment need single ones."""
        config, source = self.config, self.config.cumulants
        if not (self._vector_creator and config.batched) or config.single_instance:
            return False
        is_function = source != "reward" and not source.startswith("info:")
        function = is_function and plugins.resolve(source, "env.cumulants")
        looks_in = function and plugins.asks_for(function, "env", after=5)
        wrappers = config.wrappers or self._registration.additional_wrappers
        return not (wrappers or self._guest or looks_in)

    def _find_vector_creator(self) -> Callable[..., Any] | None:
        """A function that takes `num_envs` is registered anew, if it does give a `VectorEnv`."""
        registered = self._registration
        entry: Any = registered.entry_point
        if registered.id == plugins.FACTORY_ID and "num_envs" in _parameters(entry):
            with self._making():
                kwargs = plugins.env_kwargs(registered, self.config.kwargs)
                made = plugins.creator_at(entry)(**kwargs | {"num_envs": 1} | _seed_for(entry, 0))
            with contextlib.closing(made):
                if isinstance(made, gym.vector.VectorEnv):
                    registered.entry_point, registered.vector_entry_point = None, entry
        if registered.vector_entry_point is None:
            return None
        if "num_envs" in self.config.kwargs:
            raise InputError("env.kwargs.num_envs: set collectors.envs instead")
        with self._making():
            return plugins.creator_at(registered.vector_entry_point)

    def _make_vector(self, count: int, time_limit: int | None, seed: int) -> gym.vector.VectorEnv:
        creator, registered = self._vector_creator, self._registration
        assert creator
        plugins.import_registrations(self.id)
        kwargs = registered.kwargs | plugins.unquoted(self.config.kwargs, creator)
        # As in gymnasium.make_vec, a registered limit is the entry point's to apply.
        is_due = registered.id != plugins.FACTORY_ID and _takes_any_keyword(creator)
        is_due = is_due and registered.max_episode_steps is not None
        if time_limit and (is_due or "max_episode_steps" in _parameters(creator)):
            kwargs["max_episode_steps"] = time_limit
        env = creator(**kwargs | {"num_envs": count} | _seed_for(creator, seed))
        if not isinstance(env, gym.vector.VectorEnv) or env.num_envs != count:
            raise InputError(f"num_envs={count} must give a VectorEnv of so many, not {env!r:.80}")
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
        if not self.has_single_form:
            with self._making():
                env = OneCopy(self._make_vector(1, time_limit, seed=0))
            return gym.wrappers.TimeLimit(env, time_limit) if time_limit else env
        plugins.import_registrations(self.id)
        # Gymnasium's checker objects to vector rewards; the adapter makes the checks that matter.
        registered = replace(self._registration, disable_env_checker=True)
        with self._making():
            kwargs = plugins.env_kwargs(registered, self.config.kwargs)
            return gym.make(registered, max_episode_steps=time_limit, **kwargs)

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        try:
            # A layout that is drawn in the constructor must be the same in every copy.
            with seeded_globals(0), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*precision lowered")
                yield
        except InputError as error:
            raise InputError(f"env.id: in {self.id}, {error}") from None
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


def _parameters(creator: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(creator).parameters)


def _takes_any_keyword(creator: Any) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in _parameters(creator).values())


def _seed_for(creator: Any, seed: int) -> dict[str, int]:
    """A plain `seed` may choose a layout, which must be the same in every batch."""
    return {"batch_seed": seed} if "batch_seed" in _parameters(creator) else {}
