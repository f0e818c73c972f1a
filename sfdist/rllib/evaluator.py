"""Plays test episodes with RLlib's EnvRunner, which itself needs no Ray cluster.

The runner spends far longer on each step of each environment than most environments do. So it sees
all of ours as one, whose observation and action are batches.
"""

import warnings
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from sfdist.agent.model import ModelSpec
from sfdist.base.errors import SfdistError
from sfdist.base.seeding import seeded_globals
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.episodes import Episodes
from sfdist.evaluation.evaluator import Evaluator
from sfdist.evaluation.player import SuitePlayer
from sfdist.evaluation.suite import Suite
from sfdist.nets.memory import Carry
from sfdist.rllib.module import GPIModule

_STEPS_PER_EPISODE = 64  # the runner holds every step of an episode, so it is given short ones


class RLlibEvaluator(Evaluator):
    def __init__(self, spec: ModelSpec, factory: EnvFactory, suite: Suite) -> None:
        super().__init__(RLlibPlayer(spec, factory, suite))


class RLlibPlayer(SuitePlayer):
    def __init__(self, spec: ModelSpec, factory: EnvFactory, suite: Suite) -> None:
        super().__init__(spec, factory, suite)
        self._batch = _EpisodeBatch(spec, self.model.features.dim, len(self.envs))
        self._runner = _build_runner(spec, self._batch)
        self._module = cast(_BatchGPIModule, self._runner.module)
        self._module.model = self.model

    def close(self) -> None:
        self._runner.stop()
        super().close()

    def _play(self, episodes: Episodes) -> None:
        self._batch.episodes, self._batch.failure = episodes, None
        self._module.candidates, self._module.carry = episodes.candidates, episodes.carry
        episodes.start()
        while not episodes.is_over:
            self._runner.sample(num_episodes=1, explore=False)
            self._runner.get_metrics()  # else the runner keeps every episode
            if self._batch.failure:
                raise self._batch.failure


class _EpisodeBatch(gym.Env[tuple[np.ndarray, ...], np.ndarray]):
    """Shows each observation as bytes, beside its `w`. A reset leaves the episodes as they are.

    RLlib would round float64 to float32, and sort a dict's keys, which some do not allow.
    """

    episodes: Episodes
    failure: SfdistError | None  # kept to be raised: RLlib would print it once more and wrap it

    def __init__(self, spec: ModelSpec, dim: int, count: int) -> None:
        self._steps = 0
        record = gym.spaces.Box(0, 255, (count, spec.env.observations.dtype.itemsize), np.uint8)
        w = gym.spaces.Box(-np.inf, np.inf, (count, dim))
        self.observation_space = gym.spaces.Tuple([record, w])
        self.action_space = batch_space(spec.env.actions.inner_space, count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        try:
            self.episodes.step(action)
        except SfdistError as error:
            self.failure = error
        is_over = self.episodes.is_over or self.failure is not None
        return self._observation(), 0.0, is_over, self._steps == _STEPS_PER_EPISODE, {}

    def _observation(self) -> tuple[np.ndarray, ...]:
        return self.episodes.obs[:, None].view(np.uint8), self.episodes.w


class _BatchGPIModule(GPIModule):
    carry: Carry  # the episodes', which begin and end unknown to the runner

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return {}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        records, w = (part[0].numpy() for part in batch[Columns.OBS])
        first = place = np.arange(len(w))
        if not self.carry:  # in a deterministic environment, a task's episodes are in one state
            seen: dict[bytes, int] = {}
            keys = np.hstack([records, w.view(np.uint8)])
            twins = [seen.setdefault(key.tobytes(), i) for i, key in enumerate(keys)]
            first, place = np.unique(twins, return_inverse=True)
        obs = records[first].view(self.model.spec.env.observations.dtype)[:, 0]
        actions, carry = self._step(to_tensors(obs), w[first], self.carry, mask_tensor(obs))
        self.carry |= carry
        return {Columns.ACTIONS: actions[None, place]}


class _Config(AlgorithmConfig):
    """With a bare AlgorithmConfig, the runner's module would silently be None."""

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=_BatchGPIModule, inference_only=True)


def _build_runner(spec: ModelSpec, env: _EpisodeBatch) -> SingleAgentEnvRunner:
    def make_vector_env(_context: Any) -> gym.vector.VectorEnv:
        return gym.vector.SyncVectorEnv([lambda: env])

    config = _Config()
    config.environment(make_vector_env, normalize_actions=False, disable_env_checking=True)
    config.env_runners(
        gym_env_vectorize_mode=gym.VectorizeMode.VECTOR_ENTRY_POINT, episodes_to_numpy=False
    )
    config.rl_module(model_config={"agent": spec.to_json()})
    # Building a runner may reseed the global generators, which training in this process uses.
    with seeded_globals(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        return SingleAgentEnvRunner(config=config)
