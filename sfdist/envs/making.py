"""Calls to an environment's constructor, and to the entry point of its batched form."""

import contextlib
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from sfdist.base import plugins
from sfdist.base.errors import InputError, user_code_failed
from sfdist.base.seeding import seeded_globals
from sfdist.envs.autoreset import Autoreset, autoreset_of

DEFAULT_TIME_LIMIT = 500
_LIMIT = "max_episode_steps"
_SEED = "batch_seed"  # a plain `seed` may choose a layout, which must be the same in every batch


@contextlib.contextmanager
def making(env_id: str) -> Iterator[None]:
    try:
        # A layout that is drawn in the constructor must be the same in every copy.
        with seeded_globals(0), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*precision lowered")
            yield
    except InputError as error:
        raise InputError(f"env.id: in {env_id}, {error}") from None
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        extra = ". Run pip install 'sfdist[mujoco]'" * ("mujoco" in str(error).lower())
        raise InputError(f"env.id: {env_id} cannot be imported: {error}{extra}") from None
    except Exception as error:
        if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
            raise InputError(f"env.kwargs: {str(error).split(' was raised')[0]}") from None
        if isinstance(error, TypeError) and re.search(
            "required .*argument|must inherit", str(error)
        ):
            raise InputError(f"env.id: {str(error).split(' was raised')[0]}") from None
        raise user_code_failed(f"Making {env_id}", error) from None


@dataclass(frozen=True)
class VectorMaker:
    env_id: str
    creator: Callable[..., Any]
    kwargs: dict[str, Any]
    has_registered_limit: bool

    @classmethod
    def of(cls, env_id: str, registered: EnvSpec, kwargs: dict[str, Any]) -> Self | None:
        """For a `vector_entry_point`, or a function that gives a `VectorEnv` of `num_envs`."""
        is_function = registered.id == plugins.FACTORY_ID
        if not (entry := registered.entry_point if is_function else registered.vector_entry_point):
            return None
        with making(env_id):
            creator = plugins.creator_at(entry)
            given = registered.kwargs | plugins.unquoted(kwargs, creator)
        maker = cls(env_id, creator, given, registered.max_episode_steps is not None)
        if is_function and not ("num_envs" in maker._parameters and maker._gives_a_batch()):
            return None
        if "num_envs" in kwargs:
            raise InputError("env.kwargs.num_envs: set collectors.envs instead")
        return maker

    @property
    def default_time_limit(self) -> int | None:
        limit = self._parameters.get(_LIMIT)
        return limit.default if limit and isinstance(limit.default, int) else None

    def make(self, count: int, time_limit: int | None) -> Autoreset:
        make = partial(self._checked, count, time_limit)
        env = make(seed=0)
        with making(self.env_id):
            return autoreset_of(env, make if _SEED in self._parameters else None)

    @property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.creator).parameters)

    def _gives_a_batch(self) -> bool:
        with making(self.env_id), contextlib.closing(self._call(1, None, seed=0)) as made:
            return isinstance(made, VectorEnv)

    def _checked(self, count: int, time_limit: int | None, seed: int) -> VectorEnv:
        with making(self.env_id):
            env = self._call(count, time_limit, seed)
            if not isinstance(env, VectorEnv) or env.num_envs != count:
                raise InputError(f"num_envs={count} must give a VectorEnv of so many: {env!r:.80}")
            for name in "single_observation_space", "single_action_space":
                if not isinstance(getattr(env, name, None), gym.Space):
                    raise InputError(f"the VectorEnv needs a gymnasium.spaces.Space as its {name}")
        return env

    def _call(self, count: int, time_limit: int | None, seed: int) -> Any:
        plugins.import_registrations(self.env_id)
        parameters, kwargs = self._parameters, self.kwargs | {"num_envs": count}
        if _LIMIT in parameters and parameters[_LIMIT].default is inspect.Parameter.empty:
            time_limit = time_limit or DEFAULT_TIME_LIMIT
        # As in gymnasium.make_vec, a registered limit is the entry point's to apply.
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if time_limit and (_LIMIT in parameters or (takes_any and self.has_registered_limit)):
            kwargs[_LIMIT] = time_limit
        if _SEED in parameters:
            kwargs[_SEED] = seed
        return self.creator(**kwargs)
