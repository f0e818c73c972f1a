"""One Gymnasium environment that gives cumulants, with its contract checked at every step."""

import copy
import math
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation

from sfdist.base import plugins
from sfdist.base.errors import InputError, SfdistError, user_code_failed
from sfdist.base.watchdog import clock
from sfdist.config.schema import EnvConfig
from sfdist.data.actions import actions_of
from sfdist.data.masks import checked_mask, find_mask
from sfdist.data.observations import ObservationLayout
from sfdist.envs.hosting import Guest
from sfdist.envs.layers import layers

Record = tuple[np.ndarray, ...]

_MOST_CUMULANTS = 10_000
LARGEST_CUMULANT = float(np.finfo(np.float32).max)  # as the replay holds cumulants


class Step(NamedTuple):
    obs: Record
    cumulants: np.ndarray
    terminated: bool
    truncated: bool


class CumulantEnv:
    """Never resets by itself, takes the agent's form of actions and copies every observation."""

    def __init__(
        self, make: Callable[[], gym.Env[Any, Any]], config: EnvConfig, takes_scalar: bool
    ) -> None:
        name, source = str(config.id), config.cumulants
        self._make, self.is_open = make, False
        self._open()
        env = self.gym_env
        for space in ("observation_space", "action_space"):
            if not isinstance(found := getattr(env, space, None), gym.Space):
                hint = "; wrap it in gymnasium.spaces.Dict" * isinstance(found, dict)
                has = f"its {space} is of type {type(found).__module__}.{type(found).__name__}"
                what = f"it has no {space}" if found is None else has.replace("builtins.", "")
                raise InputError(f"env.id: {name} needs a gymnasium.spaces.Space, but {what}{hint}")
        try:
            self.actions = actions_of(env.action_space)
        except InputError as error:
            raise InputError(f"env.id: {name} {error}") from None
        self._to_env, self._mask_source = self.actions.one_to_env, config.action_mask
        self._mask_of: Callable[[Any], np.ndarray] = partial(checked_mask, self.actions)
        stacks = (each for each in layers(env) if isinstance(each, FrameStackObservation))
        self.layout = ObservationLayout(
            env.observation_space,
            frames=next((stack.stack_size for stack in stacks), 0),
            mask_size=self.actions.size if config.action_mask else 0,
        )
        self.num_cumulants: int | None = None  # the first step tells, and the rest must agree
        self._name = name
        self._source = source
        self._takes_scalar = takes_scalar
        self._function: Callable[..., Any] | None = None
        if source != "reward" and not source.startswith("info:"):
            self._function = plugins.resolve(source, "env.cumulants")
        self._takes_env = self._function and plugins.asks_for(self._function, "env", after=5)
        self._obs: Record = ()
        self._whole_obs: Any = None  # for a cumulant function, if the record differs from it
        self._keeps_whole_obs = bool(self.layout.left_out)
        self._seed = self._steps = 0
        self.info: Any = {}  # the latest

    def host(self, guest: Guest) -> None:
        """From here on it takes and gives what that agent knows."""
        self.layout, self.actions, self._keeps_whole_obs = guest.layout, guest.actions, True
        self._to_env, self._mask_of = guest.to_env, guest.mask

    def reset(self, seed: int, **options: Any) -> Record:
        """Opens the environment again if it was closed."""
        if not self.is_open:
            self._open()
        self._seed, self._steps = seed, 0
        clock.begin(self._name, "reset")
        try:
            if options:  # OGBench takes random actions to find what its goal looks like
                self.gym_env.unwrapped.action_space.seed(seed)
            result: Any = self.gym_env.reset(seed=seed, **{"options": options} if options else {})
        except Exception as error:
            if _is_ours_or_gymnasiums(error) and "unexpected keyword" in str(error):
                raise self._slip("reset must take (self, *, seed=None, options=None)") from None
            raise user_code_failed(f"{self._name}, in reset(seed={seed}),", error) from None
        finally:
            clock.end()
        slip = "reset must return (observation, info), not {!r:.80}"
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise self._slip(slip.format(result))
        try:
            self._obs = self._record(*result)
        except InputError:  # perhaps the pair is itself the observation
            if isinstance(result[1], Mapping):
                raise
            raise self._slip(slip.format(result)) from None
        return self._obs

    @property
    def masks(self) -> np.ndarray | None:
        """Of the legal actions now, as [1, size]."""
        return self._obs[-1][None] if self._mask_source else None

    def allows(self, action: Any) -> bool:
        return not self._mask_source or self._obs[-1][action].all()

    def random_action(self, rng: np.random.Generator) -> Any:
        return self.actions.random_legal(rng, 1, self.masks)[0]

    def step(self, action: Any) -> Step:
        assert self.allows(action), "an illegal action must never reach the environment"
        self._steps += 1
        env_action = self._to_env(action)
        clock.begin(self._name, "step")
        try:
            obs, reward, terminated, truncated, info = self.gym_env.step(env_action)
            terminated, truncated = bool(terminated), bool(truncated)
        except Exception as error:
            if _is_ours_or_gymnasiums(error):
                form = "(observation, reward, terminated, truncated, info)"
                raise self._slip(f"step must return {form}: {error!r}") from None
            if isinstance(error, InputError):  # from a batch of one
                raise self._slip(str(error)) from None
            raise user_code_failed(f"{self._name}, {self._where()},", error) from None
        finally:
            clock.end()
        cumulants = self._checked(self._cumulants(env_action, obs, reward, info))
        self._obs = self._record(obs, info, terminated)
        return Step(self._obs, cumulants, terminated, truncated)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.gym_env.close()

    def _open(self) -> None:
        self.gym_env, self.is_open = self._make(), True

    def _slip(self, text: str) -> InputError:
        return InputError(f"env.id: in {self._name}, {' '.join(text.split())}")

    def _record(self, obs: Any, info: Any, terminated: bool = False) -> Record:
        self.info = info
        if self._function and self._keeps_whole_obs:
            self._whole_obs = copy.deepcopy(obs)
        try:
            record = self.layout.record(obs, None if terminated else self._mask(obs, info))
        except InputError as error:
            kind = InputError if self._steps <= 1 else SfdistError
            raise kind(f"{self._name}, {self._where()}: {' '.join(str(error).split())}") from None
        if any(leaf.dtype.kind == "f" and not np.isfinite(leaf).all() for leaf in record):
            raise SfdistError(f"{self._name} gave a NaN or infinite observation {self._where()}")
        return record

    def _mask(self, obs: Any, info: Any) -> np.ndarray | None:
        if self._mask_source is None:
            return None
        try:
            return self._mask_of(find_mask(self._mask_source, obs, info))
        except InputError as error:
            raise InputError(f"the mask at env.action_mask={self._mask_source} {error}") from None

    def _cumulants(self, action: Any, next_obs: Any, reward: Any, info: dict[str, Any]) -> Any:
        if self._source == "reward":
            return reward
        if self._function is None:
            key = self._source.removeprefix("info:")
            if key not in (info := info or {}):
                raise InputError(
                    f"env.cumulants: the info of {self._name} has no key {key!r} "
                    f"{self._where()}; it has {sorted(map(str, info))}"
                )
            return info[key]
        obs = self._whole_obs
        if not self._keeps_whole_obs:
            obs = self.layout.join(leaf[()] for leaf in self._obs)
        more = {"env": self.gym_env} if self._takes_env else {}
        clock.begin(self._source, "step")
        try:
            return self._function(obs, action, next_obs, reward, info, **more)
        except Exception as error:
            if isinstance(error, TypeError) and _is_ours_or_gymnasiums(error):
                form = "(obs, action, next_obs, reward, info), and then perhaps env"
                raise InputError(
                    f"env.cumulants: {self._source} must take {form}: {error}"
                ) from None
            raise user_code_failed(f"env.cumulants={self._source}", error) from None
        finally:
            clock.end()

    def _checked(self, given: Any) -> np.ndarray:
        try:
            cumulants = np.array("none" if given is None else given, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(f"{self._gave(given)}, which is not a vector of numbers") from None
        if cumulants.ndim == 0 and self._takes_scalar:
            cumulants = cumulants[None]
        elif cumulants.ndim == 0:
            raise InputError(
                f"{self._gave(given)}, a scalar, but features.kind=given needs a vector reward. "
                "Set features.kind=reward to learn the environment's own task, or set "
                "env.cumulants to info:KEY or module:function to take a vector from elsewhere"
            )
        if self.num_cumulants is None:
            self.num_cumulants = max(cumulants.size, 1)
            if cumulants.ndim > 1 or not 0 < cumulants.size <= _MOST_CUMULANTS:
                shape = (
                    f"of shape {cumulants.shape}, not a vector of 1 to {_MOST_CUMULANTS:,} numbers"
                )
                raise InputError(
                    f"env.cumulants={self._source}: {self._name} gave an array {shape}"
                )
        if cumulants.shape != (self.num_cumulants,):
            raise SfdistError(f"{self._gave(given)}, not a vector of {self.num_cumulants} numbers")
        if not math.hypot(*cumulants.tolist()) < LARGEST_CUMULANT:
            cause = "too large a" if np.isfinite(cumulants).all() else "a NaN or infinite"
            raise SfdistError(f"{self._gave(given)}: {cause} reward")
        return cumulants

    def _gave(self, value: Any) -> str:
        return f"env.cumulants={self._source}: {self._name} gave {value!s:.200} {self._where()}"

    def _where(self) -> str:
        return f"at step {self._steps} after reset(seed={self._seed})"


class ExclusiveEnv(CumulantEnv):
    """For a simulator with one state for the whole process: opening one closes the one before."""

    _live: ClassVar["ExclusiveEnv | None"] = None

    def _open(self) -> None:
        if ExclusiveEnv._live:
            ExclusiveEnv._live.close()
        super()._open()
        ExclusiveEnv._live = self


def _is_ours_or_gymnasiums(error: Exception) -> bool:
    """Whether the call itself failed, or the unpacking of its result, and no code of the user's."""
    place = traceback.extract_tb(error.__traceback__)[-1].filename
    is_wrapper = place == __file__ or place.endswith(("wrappers/common.py", "gymnasium/core.py"))
    return is_wrapper and isinstance(error, ValueError | TypeError | NotImplementedError)
