"""A Gymnasium `VectorEnv`, with its transitions told apart from its resets in each autoreset mode.

All that leaves here is in numpy and is a copy, as an environment may write over its arrays.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils
from torch.utils import _pytree as pytree

from sfdist.base.errors import InputError

Remake = Callable[[int], VectorEnv] | None  # for one that takes a seed only when it is made


class Seen(NamedTuple):
    """What some copies show, with a row for each."""

    envs: np.ndarray
    obs: Any
    info: Any


class Outcome(NamedTuple):
    reward: Any  # these three have a row for every copy
    terminated: np.ndarray
    truncated: np.ndarray
    arrivals: list[Seen]  # of the copies that made a transition
    starts: list[Seen]  # of those that show a new episode


class Autoreset:
    """The mode DISABLED, in which no copy begins an episode until `reset` names it."""

    is_automatic = False

    def __init__(self, env: VectorEnv, remake: Remake) -> None:
        self.env, self._remake, self._everyone = env, remake, np.arange(env.num_envs)
        self.shown: Any = None  # by every copy at the latest reset
        self._device: torch.device | None = None  # if the environment speaks torch
        # Others may ignore a `reset_mask` and reset every copy, as Gymnasium's cart-poles do.
        is_stock = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self.resets_singly = is_stock or not self.is_automatic

    def reset(self, envs: np.ndarray | None = None, seed: int | None = None) -> Seen:
        if self._remake and seed is not None:
            self.env.close()
            self.env = self._remake(seed)
        if envs is None:
            with warnings.catch_warnings():  # the run's inspection tells of it, if it matters
                warnings.filterwarnings("ignore", message="EnvPool seeds are fixed")
                obs, info = self.env.reset(seed=seed)
        else:
            obs, info = self.env.reset(options={"reset_mask": np.isin(self._everyone, envs)})
        self.shown = self._rows(obs, self._everyone)
        tensors = (leaf for leaf in pytree.tree_leaves(obs) if isinstance(leaf, torch.Tensor))
        self._device = next((tensor.device for tensor in tensors), None)
        return self._seen(self._everyone if envs is None else envs, obs, info)

    def step(self, actions: np.ndarray) -> Outcome:
        given = actions if self._device is None else torch.as_tensor(actions, device=self._device)
        obs, reward, *flags, info = self.env.step(given)
        ends = [_array(each).astype(bool).reshape(len(self._everyone)) for each in flags]
        terminated, truncated = ends
        arrivals, starts = self._divide(obs, info, terminated | truncated)
        return Outcome(self._rows(reward, self._everyone), terminated, truncated, arrivals, starts)

    def _divide(self, obs: Any, info: Any, ended: np.ndarray) -> tuple[list[Seen], list[Seen]]:
        if "final_obs" in info:
            raise InputError(
                "its info has final_obs, so its metadata['autoreset_mode'] should be SAME_STEP"
            )
        return [self._seen(self._everyone, obs, info)], []

    def _seen(self, envs: np.ndarray, obs: Any, info: Any) -> Seen:
        return Seen(envs, self._rows(obs, envs), self._rows(info, envs))

    def _rows(self, tree: Any, envs: np.ndarray) -> Any:
        return rows_of(tree, envs, len(self._everyone))


class NextStep(Autoreset):
    """The step after an end ignores its action, and shows the next episode."""

    is_automatic = True

    def __init__(self, env: VectorEnv, remake: Remake) -> None:
        super().__init__(env, remake)
        self._has_ended = np.zeros(env.num_envs, bool)

    def reset(self, envs: np.ndarray | None = None, seed: int | None = None) -> Seen:
        seen = super().reset(envs, seed)
        self._has_ended[seen.envs] = False
        return seen

    def _divide(self, obs: Any, info: Any, ended: np.ndarray) -> tuple[list[Seen], list[Seen]]:
        idle, self._has_ended = self._has_ended, ended
        if "final_obs" in info or not idle.any():
            return super()._divide(obs, info, ended)
        if ended[idle].any():
            raise InputError(
                "a copy ended again in the step that should only reset it, so its "
                "metadata['autoreset_mode'] cannot be NEXT_STEP"
            )
        moved, begun = (self._seen(np.flatnonzero(each), obs, info) for each in (~idle, idle))
        return [moved], [begun]


class SameStep(Autoreset):
    """An ending step shows the next episode, and has the last of its own in `info`."""

    is_automatic = True

    def _divide(self, obs: Any, info: Any, ended: np.ndarray) -> tuple[list[Seen], list[Seen]]:
        going_on, envs = self._seen(np.flatnonzero(~ended), obs, info), np.flatnonzero(ended)
        if not len(envs):
            return [going_on], []
        begun = self._seen(envs, obs, info)
        if (last := begun.info.get("final_obs")) is None:
            raise InputError(
                "an episode's last observation is lost, as a copy is reset in the step that ends "
                "it and info has no final_obs. Have it give that, or use another autoreset mode"
            )
        if isinstance(last, np.ndarray) and last.dtype == object:  # an observation for each copy
            space = self.env.single_observation_space
            each = pytree.tree_map_only(torch.Tensor, _array, list(last))
            last = utils.concatenate(space, each, utils.create_empty_array(space, len(envs)))
        return [going_on, Seen(envs, last, begun.info.get("final_info", {}))], [begun]


def autoreset_of(env: VectorEnv, remake: Remake) -> Autoreset:
    """Call it as soon as `env` is made: Gymnasium's own share one `metadata` with later ones."""
    kinds = {
        AutoresetMode.NEXT_STEP: NextStep,
        AutoresetMode.SAME_STEP: SameStep,
        AutoresetMode.DISABLED: Autoreset,
    }
    try:
        return kinds[AutoresetMode(env.metadata.get("autoreset_mode"))](env, remake)
    except ValueError:
        raise InputError(
            "its metadata['autoreset_mode'] must be a gymnasium.vector.AutoresetMode, which "
            "says what the step after an episode's end means"
        ) from None


def rows_of(tree: Any, envs: np.ndarray | int, count: int) -> Any:
    """Of every array for `count` copies. An info's `_KEY` says which of them have its `KEY`."""
    if isinstance(tree, Mapping):
        flags = {key: tree[f"_{key}"] for key in tree if f"_{key}" in tree}
        kept = (key for key in tree if key not in flags or _array(flags[key])[envs].all())
        return {key: rows_of(tree[key], envs, count) for key in kept}
    if isinstance(tree, tuple):
        return tuple(rows_of(part, envs, count) for part in tree)
    is_batch = (isinstance(tree, list) or getattr(tree, "ndim", 0) > 0) and len(tree) == count
    return _array(tree)[envs] if is_batch else tree


def _array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return values.numpy(force=True)
    is_of_objects = isinstance(values, list) and not np.isscalar(values[0])
    return np.fromiter(values, object) if is_of_objects else np.asarray(values)


class OneCopy(gym.Env[Any, Any]):
    """A batch of one as a single environment, for a look at it, for wrappers and for rendering."""

    def __init__(self, steps: Autoreset) -> None:
        self._steps, env = steps, steps.env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata, self.render_mode = dict(env.metadata), env.render_mode
        for name in ("pareto_front", "task_names"):
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))

    @property
    def vector_env(self) -> VectorEnv:
        return self._steps.env

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, obs, info = self._steps.reset(seed=seed)
        return rows_of((obs, info), 0, 1)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        reward, terminated, truncated, arrivals, _ = self._steps.step(np.array([action]))
        _, obs, info = arrivals[-1]
        return rows_of((obs, reward, terminated, truncated, info), 0, 1)

    def render(self) -> Any:
        pictures: Any = self.vector_env.render()
        return _array(pictures[0])

    def close(self) -> None:
        self.vector_env.close()
