"""Plays a suite's episodes, several at a time, and scores them. A subclass picks the actions."""

import random
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch

from sfdist.agent.baselines import build_model
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.policy import unit
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import GlobalRandomness, repeatable_torch
from sfdist.config.schema import CANDIDATE_CHOICES, CandidateChoice
from sfdist.data.tensors import to_tensors
from sfdist.data.transitions import Transitions
from sfdist.envs.adapter import CumulantEnv, Record
from sfdist.envs.factory import EnvFactory
from sfdist.envs.inspection import is_random
from sfdist.envs.optima import exact_mdp
from sfdist.evaluation.scores import Evaluation, Played, psi_errors
from sfdist.evaluation.suite import Attempt, Suite, suite_optima

_MOST_ENVS = 50
_MOST_BYTES = 2**27  # of the observations in the episodes that are under way


@dataclass
class _Episode:
    place: tuple[int, int]  # the task's index and the episode's
    randomness: GlobalRandomness
    observations: list[Record]
    actions: list[int] = field(default_factory=list)
    cumulants: list[np.ndarray] = field(default_factory=list)


class Episodes:
    """An environment that ends an episode begins the next in the list, and idles when none is left.

    So every episode is played to its end. Taking the first n that end would favour short ones.
    """

    def __init__(
        self,
        envs: list[CumulantEnv],
        model: Model,
        suite: Suite,
        attempts: list[Attempt],
        choice: CandidateChoice,
        count: int,
    ) -> None:
        self._envs, self._model, self._suite = envs, model, suite
        self._attempts, self._choice = attempts, choice
        self.candidates = model.episode_candidates or choice
        self.obs = np.zeros(len(envs), model.spec.env.observations.dtype)
        self.w = np.zeros((len(envs), model.features.dim), np.float32)
        shape, dim = (len(attempts), count), model.spec.env.num_cumulants
        self.played = Played(*np.full((3, *shape), np.nan), np.full((*shape, dim), np.nan))  # type: ignore[call-arg]
        self._fence = GlobalRandomness.numpy_alone  # until a step draws from Python's generator
        self._running: dict[int, _Episode] = {}  # by environment

    @property
    def is_over(self) -> bool:
        return not self._running

    def start(self) -> None:
        self._waiting = deque(np.ndindex(self.played.predicted.shape))
        for index in range(len(self._envs)):
            self._begin(index)

    def step(self, actions: list[int]) -> None:
        """One for each environment, counted from zero."""
        python_state = random.getstate()
        for index, episode in list(self._running.items()):
            with self._fence(episode.randomness):
                step = self._envs[index].step(actions[index])
            self.obs[index] = step.obs
            episode.observations.append(step.obs)
            episode.actions.append(actions[index])
            episode.cumulants.append(step.cumulants)
            if step.terminated or step.truncated:
                self._score(self._running.pop(index))
                self._begin(index)
        if self._fence is GlobalRandomness.numpy_alone and random.getstate() != python_state:
            self._fence = GlobalRandomness.active  # the episodes shared it, so they begin again
            self.start()

    def _begin(self, index: int) -> None:
        if not self._waiting:
            return
        task, number = self._waiting.popleft()
        randomness = GlobalRandomness(seed := self._suite.reset_seed(task, number))
        with randomness.active():
            self.obs[index] = first = self._envs[index].reset(seed)
        self._running[index] = _Episode((task, number), randomness, [first])
        w, obs = self._attempts[task].w, to_tensors(self.obs[index : index + 1])
        direction = torch.tensor(unit(w)).float()[None]
        value = self._model.choose(obs, direction, self._choice).value
        self.played.predicted[task, number] = value.item() * np.linalg.norm(w)
        self.w[index] = self._model.begin_episode(obs, direction, self._choice)[0].numpy()

    def _score(self, episode: _Episode) -> None:
        obs, cumulants = np.array(episode.observations, self.obs.dtype), np.array(episode.cumulants)
        rows = Transitions.of_steps(obs[:-1], np.array(episode.actions), obs[1:], cumulants)
        with episode.randomness.active():
            rewards = np.asarray(self._attempts[episode.place[0]].pay(rows), np.float64)
        discounts = self._model.spec.gamma ** np.arange(len(rewards))
        self.played.discounted[episode.place] = rewards @ discounts
        self.played.undiscounted[episode.place] = rewards.sum()
        self.played.cumulants[episode.place] = discounts @ cumulants


class Evaluator(ABC):
    choices = CANDIDATE_CHOICES  # each is played

    def __init__(self, spec: ModelSpec, factory: EnvFactory, suite: Suite) -> None:
        self._model, self._suite = build_model(spec), suite
        self._optima = suite_optima(suite, factory, spec.gamma)
        # With another model or learned features, psi(., ., z) is no sum of the cumulants under z.
        has_exact_psi = type(self._model) is Model and not spec.features.is_learned
        self._mdp = exact_mdp(factory, spec.gamma) if has_exact_psi else None
        self._is_random = self._optima.source != "front" or is_random(factory)
        affordable = _MOST_BYTES // (spec.env.observations.dtype.itemsize * factory.time_limit)
        most = 1 if factory.config.single_instance else _MOST_ENVS
        count = min(most, max(affordable, 1), len(suite.labels) * suite.episodes)
        self._envs = [factory.make() for _ in range(count)]
        for env in self._envs:
            env.num_cumulants = spec.env.num_cumulants

    @abstractmethod
    def _play(self, episodes: Episodes) -> None:
        """Start them, and step them with the model's actions until they are over."""

    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> Evaluation:
        """Play every episode if `final`, else the first of each task."""
        model, count = self._model, self._suite.episodes if final else 1
        model.load_weights(snapshot.weights)
        with repeatable_torch(seed=0, threads=1):
            attempts = self._suite.attempts(model, labelled)
            played = {c: self._played(attempts, c, count) for c in self.choices}
            tasks = self._suite.weights
            errors = psi_errors(model, self._mdp, tasks) if self._mdp and tasks is not None else {}
        return Evaluation(
            snapshot.env_steps,
            self._suite.labels,
            self._optima,
            played,
            model.spec.candidates,
            errors,
            [attempt.fit for attempt in attempts if attempt.fit],
            labelled if final else None,
            self._is_random,
        )

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _played(self, attempts: list[Attempt], choice: CandidateChoice, count: int) -> Played:
        episodes = Episodes(self._envs, self._model, self._suite, attempts, choice, count)
        self._play(episodes)
        return episodes.played
