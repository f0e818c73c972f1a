"""A fixed list of test episodes, played several at a time, and what each one earned."""

import random
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.base.seeding import GlobalRandomness
from sfdist.config.schema import CandidateChoice
from sfdist.data.tensors import to_tensors
from sfdist.data.transitions import Transitions
from sfdist.envs.factory import CumulantEnv, Record
from sfdist.evaluation.scores import Played
from sfdist.evaluation.suite import Attempt, Suite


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
        self.candidates = model.episode_candidates(choice)
        self.obs = np.zeros(len(envs), model.spec.env.observations.dtype)
        self.w = np.zeros((len(envs), model.features.dim), np.float32)
        self.steps = 0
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
            self.steps += 1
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
