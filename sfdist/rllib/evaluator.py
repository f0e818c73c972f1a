"""Plays the test suite with RLlib's EnvRunner. The runner itself needs no Ray cluster."""

import logging
import warnings
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.networks import to_tensors
from sfdist.agent.saved import Snapshot
from sfdist.agent.tasks import unit
from sfdist.base.seeding import repeatable_torch, seeded_globals
from sfdist.config.schema import CANDIDATE_CHOICES, CandidateChoice
from sfdist.data.transitions import Transitions
from sfdist.envs.adapter import Record
from sfdist.envs.factory import EnvFactory
from sfdist.envs.optima import exact_mdp, pareto_front
from sfdist.evaluation.accuracy import psi_errors
from sfdist.evaluation.optima import suite_optima
from sfdist.evaluation.scores import Evaluation, Played
from sfdist.evaluation.suite import Attempt, Suite
from sfdist.rllib.episodes import EpisodeQueue, QueuedEpisodes, Ticket
from sfdist.rllib.module import module_spec

_MOST_ENVS = 25
# The runner holds every step of a `sample` call, so a call gets only so many episodes.
_BYTES_PER_CALL = 2**27
_BYTES_BESIDE_AN_OBSERVATION = 2000


class GPIConfig(AlgorithmConfig):
    """With a bare AlgorithmConfig, the runner's module would silently be None."""

    agent_spec: ModelSpec

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return module_spec(self.agent_spec)


class RLlibEvaluator:
    def __init__(self, spec: ModelSpec, factory: EnvFactory, suite: Suite) -> None:
        self._spec = spec
        self._suite = suite
        self._optimum = suite_optima(suite, factory, spec.gamma)
        has_exact_psi = not spec.features.is_learned and spec.baseline in ("none", "printed")
        self._mdp = exact_mdp(factory, spec.gamma) if has_exact_psi else None
        self._front = pareto_front(factory, spec.gamma, spec.env.num_cumulants)
        self._queue = EpisodeQueue()
        step_bytes = spec.env.observations.dtype.itemsize + _BYTES_BESIDE_AN_OBSERVATION
        self._episodes_per_call = max(_BYTES_PER_CALL // (step_bytes * factory.time_limit), 1)
        envs = min(_MOST_ENVS, self._episodes_per_call, len(suite.labels) * suite.episodes)
        self._runner = _build_runner(
            spec, partial(QueuedEpisodes, factory, spec.env, spec.dim, self._queue), envs
        )
        self._module: Any = self._runner.module

    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> Evaluation:
        model, episodes = self._load(snapshot), self._suite.episodes if final else 1
        with repeatable_torch(seed=0, threads=1):
            attempts = self._suite.attempts(model, labelled)
            played = {c: self._play(attempts, c, episodes) for c in CANDIDATE_CHOICES}
            tasks = self._suite.weights
            errors = psi_errors(model, self._mdp, tasks) if self._mdp and tasks is not None else {}
        return Evaluation(
            snapshot.env_steps,
            self._suite.labels,
            self._optimum,
            played,
            self._spec.candidates,
            errors,
            [attempt.fit for attempt in attempts if attempt.fit],
            labelled if final else None,
            self._front,
        )

    def mean_return(self, snapshot: Snapshot, labelled: Transitions | None) -> float:
        """Over every episode, with the agent's own candidates alone."""
        model, choice = self._load(snapshot), self._spec.candidates
        with repeatable_torch(seed=0, threads=1):
            attempts = self._suite.attempts(model, labelled)
            return float(self._play(attempts, choice, self._suite.episodes).discounted.mean())

    def steps_played(self) -> int | None:
        """A count that stands still only if an environment hangs. None while none is in use."""
        return self._queue.steps

    def close(self) -> None:
        self._runner.stop()

    def _load(self, snapshot: Snapshot) -> Model:
        state = {f"model.{name}": value.copy() for name, value in snapshot.weights.items()}
        self._runner.set_state({COMPONENT_RL_MODULE: state})
        return self._module.model

    def _play(self, attempts: list[Attempt], choice: CandidateChoice, episodes: int) -> Played:
        self._module.candidates = choice
        if self._spec.method.chooses_at_start:
            self._module.candidates, self._queue.commit = "task", partial(self._best_z, choice)
        tickets = [
            Ticket(place, attempts[place[0]], self._suite.reset_seed(*place))
            for place in np.ndindex(len(attempts), episodes)
        ]
        shape = len(attempts), episodes
        cumulants = np.full((*shape, self._spec.env.num_cumulants), np.nan)
        discounted, undiscounted, predicted = np.full((3, *shape), np.nan)
        for start in range(0, len(tickets), self._episodes_per_call):
            self._queue.waiting.extend(tickets[start : start + self._episodes_per_call])
            self._queue.steps = 0
            ended = self._runner.sample(num_episodes=len(self._queue.waiting), explore=False)
            self._queue.steps = None
            self._runner.get_metrics()  # else the runner keeps every episode
            if self._queue.failure:
                raise self._queue.failure
            for episode in ended:
                place, rewards = episode.get_infos(0)["place"], np.array(episode.get_rewards())
                discounts = self._spec.gamma ** np.arange(len(rewards))
                discounted[place], undiscounted[place] = rewards @ discounts, rewards.sum()
                cumulants[place] = discounts @ [i["cumulants"] for i in episode.get_infos()[1:]]
                first, w = episode.get_observations(0)["observation"], attempts[place[0]].w
                predicted[place] = self._predicted_value(first, w, choice)
        return Played(discounted, undiscounted, predicted, cumulants)

    def _predicted_value(self, obs: Any, w: np.ndarray, choice: CandidateChoice) -> float:
        leaves = to_tensors(self._spec.env.observations.pack([obs]))
        values = self._module.model.action_values(
            leaves, torch.tensor(unit(w)).float()[None], choice
        )
        return float(values.max() * np.linalg.norm(w))

    def _best_z(self, choice: CandidateChoice, obs: Record, w: np.ndarray) -> np.ndarray:
        leaves = to_tensors(np.array([obs], self._spec.env.observations.dtype))
        return self._module.model.best_candidate(leaves, torch.tensor(w)[None], choice)[0].numpy()


def _build_runner(spec: ModelSpec, make_env: Any, envs: int) -> SingleAgentEnvRunner:
    def make_vector_env(_context: Any) -> gym.vector.VectorEnv:
        return gym.vector.SyncVectorEnv([make_env] * envs)

    config = GPIConfig()
    config.agent_spec = spec
    config.environment(make_vector_env, normalize_actions=False, disable_env_checking=True)
    config.env_runners(
        num_envs_per_env_runner=envs,
        gym_env_vectorize_mode=gym.VectorizeMode.VECTOR_ENTRY_POINT,
        episodes_to_numpy=False,
    )
    config.rl_module(model_config=module_spec(spec).model_config)
    # RLlib warns of its own use of a deprecated class whenever a module is built.
    logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)
    # Building a runner may reseed the global generators, which training in this process uses.
    with seeded_globals(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        return SingleAgentEnvRunner(config=config)
