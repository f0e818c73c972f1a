"""A suite's test episodes, played on a batch of environments. Another party picks the actions."""

import itertools
import random
from collections import deque
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.base.seeding import GlobalRandomness
from sfdist.config.schema import CandidateChoice
from sfdist.data.tally import Tally
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.data.transitions import Transitions
from sfdist.envs.batch import EnvBatch, Start
from sfdist.evaluation.scores import Played
from sfdist.evaluation.suite import Attempt, Suite


@dataclass
class _Episode:
    place: tuple[int, int]  # the task's index and the episode's
    randomness: GlobalRandomness
    observations: list[bytes] = field(default_factory=list)  # of records
    actions: list[Any] = field(default_factory=list)
    cumulants: list[np.ndarray] = field(default_factory=list)


class Episodes:
    """An environment that ends an episode begins the next in the list, and idles when none is left.

    So every episode is played to its end. Taking the first n that end would favour short ones.
    Where the copies can only be seeded together, they all wait for the last of them.
    """

    def __init__(
        self,
        envs: EnvBatch,
        model: Model,
        suite: Suite,
        attempts: list[Attempt],
        choice: CandidateChoice,
        count: int,
        tasks: slice = slice(None),
    ) -> None:
        self._places = list(itertools.product(range(len(attempts))[tasks], range(count)))
        self._envs, self._model, self._suite = envs, model, suite
        self._attempts, self.candidates, self._weights = attempts, choice, suite.weights
        self.carry = model.blank(len(envs))  # whoever picks the actions updates it in place
        self.obs = envs.obs
        self.w = np.zeros((len(envs), model.features.dim), np.float32)
        shape, dim = (len(attempts), count), model.spec.env.num_cumulants
        self.played = Played.unknown(shape, dim)
        self._fences_python = False  # until a step draws from its generator, as that costs more
        self._running: dict[int, _Episode] = {}  # by environment
        self.tally: Tally | None = None  # only for tasks that weigh the cumulants

    @property
    def is_over(self) -> bool:
        return not self._running

    def start(self) -> None:
        self._waiting, self._running = deque(self._places), {}
        self.obs[:] = np.zeros(1, self.obs.dtype)  # or earlier play would change the rounding
        self._begin_episodes()

    def step(self, actions: np.ndarray) -> None:
        """One for each environment, as `Actions` holds them."""
        python_state, actions = random.getstate(), actions.copy()
        steps = self._envs.step(actions, np.array(sorted(self._running)), self._step_fence)
        records = steps.next_obs[:, None].view(np.uint8)
        ended = (steps.terminated | steps.truncated).tolist()
        for row, env in enumerate(steps.envs.tolist()):
            if (episode := self._running.get(env)) is None:
                continue
            episode.observations.append(records[row].tobytes())
            episode.actions.append(actions[env])
            episode.cumulants.append(steps.cumulants[row])
            if ended[row]:
                self._score(self._running.pop(env), steps.terminated[row])
                if self._attempts[episode.place[0]].options:
                    self.played.succeeded[episode.place] = self._envs.info(env)["success"]
        if not self._fences_python and random.getstate() != python_state:
            self._fences_python = True  # the episodes shared it, so they begin again
            self.start()
        elif any(ended) and (self._envs.seeds_each or self.is_over):
            self._begin_episodes()

    def _step_fence(self, env: int) -> AbstractContextManager[None]:
        randomness = self._running[env].randomness
        return randomness.active() if self._fences_python else randomness.numpy_alone()

    def _begin_episodes(self) -> None:
        starts: list[Start] = []
        for env in (env for env in range(len(self._envs)) if env not in self._running):
            if not self._waiting or (starts and self._needs_own_reset(self._waiting[0][1])):
                break
            task, number = self._waiting.popleft()
            seed = self._suite.reset_seed(task, number)
            starts.append(Start(env, seed, self._attempts[task].options))
            self._running[env] = _Episode((task, number), GlobalRandomness(seed))
        if starts:
            self._envs.reset(starts, lambda env: self._running[env].randomness.active())
        for start in starts:
            self._begin(start.env)

    def _needs_own_reset(self, number: int) -> bool:
        """Tasks have the same starts only if each has the same copies, and the same seed."""
        return number == 0 and self._suite.shares_starts and not self._envs.seeds_each

    def _begin(self, env: int) -> None:
        episode, obs, model = self._running[env], self.obs[env : env + 1], self._model
        episode.observations.append(obs.tobytes())
        for part in self.carry.values():
            part[env] = 0
        attempt = self._attempts[episode.place[0]]
        w = attempt.w
        if attempt.options:
            w = model.goal_task(model.spec.env.observations.pack([self._envs.info(env)["goal"]]))
        self.w[env] = unit(w)
        direction, mask = torch.tensor(self.w[env : env + 1]), mask_tensor(obs)
        choice, _ = model.step(to_tensors(obs), direction, model.blank(1), self.candidates, mask)
        if not attempt.options:  # a goal's w is in no unit of reward
            self.played.predicted[episode.place] = choice.value.item() * np.linalg.norm(w)

    def _score(self, episode: _Episode, terminated: bool) -> None:
        obs = np.frombuffer(bytearray().join(episode.observations), self.obs.dtype)
        cumulants = np.array(episode.cumulants)
        rows = Transitions.of_steps(obs[:-1], np.array(episode.actions), obs[1:], cumulants)
        with episode.randomness.active():
            rewards = np.asarray(self._attempts[episode.place[0]].pay(rows), np.float64)
        discounts = self._model.spec.gamma ** np.arange(len(rewards))
        self.played.discounted[episode.place] = rewards @ discounts
        self.played.undiscounted[episode.place] = rewards.sum()
        self.played.cumulants[episode.place] = discounts @ cumulants
        self.played.totals[episode.place] = cumulants.sum(0, np.float64)
        if self._weights is not None:
            age, task = np.arange(len(rewards)) + 1, self._weights[episode.place[0]]
            self.tally = Tally.of(cumulants, task, (age == age[-1]) & terminated, age).plus(
                self.tally
            )
