"""A domain of the DeepMind Control Suite (Tunyasuvunakool et al. 2020), with a cumulant a task."""

import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

from sfdist.base.extras import import_extra

_FLIP_MOMENTUM = 5
_PLANE = 0  # MuJoCo's type of a floor, whose size is only for show
Reward = Callable[[Any], float]  # of the physics


class ControlSuite(gym.Env[np.ndarray, np.ndarray]):
    """The observation is flat, in the suite's order. By default the tasks are the domain's first
    and all that differ from it only in their rewards.
    """

    def __init__(self, domain: str = "walker", tasks: Sequence[str] | None = None) -> None:
        if domain not in (known := _suite().TASKS_BY_DOMAIN):
            raise ValueError(f"domain must be one of {', '.join(known)}, not {domain}")
        offered = [name for name in known[domain] if name != "escape"]  # that needs a display
        offered += ["flip"] * (domain == "walker")
        named = [tasks] if isinstance(tasks, str) else list(tasks or offered)
        if not set(named) <= set(offered):
            raise ValueError(f"the tasks of {domain} are {', '.join(offered)}, not {tasks}")
        self.task_names = [name for name in named if _are_alike(domain, named[0], name)]
        if tasks and self.task_names != named:
            raise ValueError(
                f"of these tasks, only {', '.join(self.task_names)} share their world and starts"
            )
        loaded = [_load(domain, name) for name in self.task_names]
        self._env, self._rewards = loaded[0][0], [reward for _, reward in loaded]
        self._substeps = round(self._env.control_timestep() / self._env.physics.timestep())
        spec = self._env.action_spec()
        self.action_space = gym.spaces.Box(np.float32(spec.minimum), np.float32(spec.maximum))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._observation().shape)
        self.reward_space = gym.spaces.Box(0, 1, (len(loaded),))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        self._env.reset()
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict]:
        """The suite's own step would also work out one reward, and end at its own time limit."""
        task, physics = self._env.task, self._env.physics
        task.before_step(action, physics)
        physics.step(self._substeps)
        task.after_step(physics)
        return self._observation(), self._paid(), False, False, {}

    def rewards_at(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Of a step that led to this state of the simulator, as ExORL's `physics` holds it."""
        with (physics := self._env.physics).reset_context():
            physics.set_state(state)
        physics.set_control(action)
        return self._paid()

    def _observation(self) -> np.ndarray:
        parts = self._env.task.get_observation(self._env.physics).values()
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    def _paid(self) -> np.ndarray:
        return np.array([reward(self._env.physics) for reward in self._rewards])


def _flip(standing: Reward, physics: Any) -> float:
    """ExORL's task: as walking, with the torso's angular momentum in place of its speed."""
    turning = physics.named.data.subtree_angmom["torso"][1] / _FLIP_MOMENTUM
    return standing(physics) * (5 * min(max(turning, 0), 1) + 1) / 6


@cache
def _are_alike(domain: str, first: str, second: str) -> bool:
    """Whether they begin alike from one seed, with the same bodies, motors and targets."""

    def world(task: str) -> np.ndarray:
        (env := _load(domain, task)[0]).reset()
        model, observed = env.physics.model, env.task.get_observation(env.physics).values()
        sizes = model.geom_size[model.geom_type != _PLANE], model.site_size
        parts = env.physics.get_state(), model.body_mass, model.wrap_prm, *sizes, *observed
        return np.concatenate([np.ravel(part) for part in parts])

    return first == second or np.array_equal(world(first), world(second))


def _load(domain: str, task: str) -> tuple[Any, Reward]:
    env = _suite().load(domain, "stand" if task == "flip" else task, {"random": 0})
    return env, partial(_flip, env.task.get_reward) if task == "flip" else env.task.get_reward


def _suite() -> Any:
    """It would look for a display, which nothing here needs."""
    with mock.patch.dict(os.environ, MUJOCO_GL=os.environ.get("MUJOCO_GL", "disable")):
        return import_extra("dm_control.suite", "mujoco")
