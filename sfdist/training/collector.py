"""Steps many environments with batched inference, each episode under a task of its own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfdist.agent.continuous import ActorModel
from sfdist.base.seeding import GlobalRandomness, draw_seed, global_state, set_global_state
from sfdist.base.state import State
from sfdist.data.observations import masks_of
from sfdist.data.tally import Tally
from sfdist.data.tensors import Observations, as_arrays, as_tensors, mask_tensor, to_tensors
from sfdist.data.transitions import Rollout, RolloutReport, Transitions, Weights
from sfdist.envs.factory import EnvFactory
from sfdist.learning.method import Method
from sfdist.training.exploration import Exploration, NoisyExploration

_SAMPLED_CANDIDATES = 3  # beside the task itself, drawn afresh for each episode
_STEPS_PER_TASK = 250  # on average, with continuous actions
_SHORTEST_EPISODE = 1.5  # in horizons of the discount, with continuous actions


class Collector:
    exploration = Exploration

    def __init__(
        self, method: Method, factory: EnvFactory, index: int, rng: np.random.Generator
    ) -> None:
        model, tasks, config = method.model, method.tasks, method.config.collectors
        self._model, self._sampler, self._rng = model, tasks, rng
        self._play, self._candidates_from = method.play, method.candidates
        self.spec = model.spec.env
        count, dim = config.envs, self.spec.num_cumulants
        self._global_randomness = GlobalRandomness(draw_seed(rng))
        self.weights_version = 0  # the learner's updates
        self._warmup_updates = method.schedule.warmup_updates  # until then there is no policy
        epsilons = config.epsilon * np.geomspace(1, 1 / self._play.epsilon_range, count)
        is_seeker = np.arange(count) % self._play.seeker_every == 0
        self._seeks_novelty = is_seeker & (model.spec.explore == "rnd")
        epsilons[self._seeks_novelty] *= self.exploration.seekers_share
        repeats = self._play.longest_repeat
        self._exploration = self.exploration(epsilons, self.spec.actions, rng, repeats)
        self._env_ids = index * count + np.arange(count)

        self._obs = np.zeros(count, self.spec.observations.dtype)
        self._memory, self._carry = model.psi.memory, model.psi.memory.blank(count)
        self._task = np.zeros((count, dim), np.float32)  # stays zero if phi knows no reward
        # As tasks, the one played first. Their z follow from the current weights at each step.
        self._candidates = np.zeros((count, 1 + _SAMPLED_CANDIDATES, tasks.dim), np.float32)
        self._episode_return = np.zeros(count)
        self._episode_length = np.zeros(count, np.int64)
        self._reset_seeds = [0] * count
        self._episode_actions: list[list[Any]] = [[] for _ in range(count)]
        self._envs = [factory.make() for _ in range(count)]
        for env in self._envs:
            env.num_cumulants = dim
        with self._global_randomness.active():
            self._begin_episodes(np.arange(count))

    def load_weights(self, weights: Weights, version: int) -> None:
        self._model.load_weights(weights)
        self.weights_version = version

    def collect(self, steps: int) -> tuple[Rollout, RolloutReport]:
        """Take exactly `steps` steps, going round the environments."""
        rows = Transitions.empty(self.spec, steps)
        age = np.zeros(steps, np.int64)
        episodes, return_sum, length_sum = 0, 0.0, 0
        with self._global_randomness.active():
            # With `env.single_instance`, an evaluation in this process has closed it.
            closed = (i for i, env in enumerate(self._envs) if not env.is_open)
            if lost := [i for i in closed if not self._play_again(i)]:
                self._begin_episodes(np.array(lost))
            for start in range(0, steps, len(self._envs)):
                this_round = slice(start, start + len(self._envs))
                age[this_round] = self._episode_length[: steps - start] + 1
                ended = self._step(rows[this_round])
                if len(ended):
                    episodes += len(ended)
                    return_sum += float(self._episode_return[ended].sum())
                    length_sum += int(self._episode_length[ended].sum())
                    self._begin_episodes(ended)
                if len(cut := self._cut(rows[this_round])):
                    self._begin_episodes(cut)
        returns, tally = None, None
        if self._model.features.has_tasks:
            returns, tally = return_sum, Tally.of(rows.cumulants, rows.task, rows.terminated, age)
        env_id = np.resize(self._env_ids, steps)
        by_env = np.argsort(env_id, kind="stable")
        return (
            Rollout(rows[by_env], env_id[by_env], age[by_env] == 1),
            RolloutReport(steps, self.weights_version, episodes, returns, length_sum, tally),
        )

    def state_dict(self) -> State:
        """An environment cannot be saved, but its episode can be played again."""
        with self._global_randomness.active():
            global_rngs = global_state()
        return {
            "reset_seeds": list(self._reset_seeds),
            "actions": [list(actions) for actions in self._episode_actions],
            "obs": self._obs.copy(),
            "carry": as_arrays(self._carry),
            "task": self._task.copy(),
            "candidates": self._candidates.copy(),
            "episode_return": self._episode_return.copy(),
            "exploration": self._exploration.state_dict(),
            "rng": self._rng.bit_generator.state,
            "global_rngs": global_rngs,
        }

    def load_state_dict(self, state: State) -> int:
        """Returns how many episodes did not repeat from their seed, and so began anew."""
        self._reset_seeds, self._episode_actions = state["reset_seeds"], state["actions"]
        self._episode_length[:] = list(map(len, self._episode_actions))
        self._obs[:], self._episode_return[:] = state["obs"], state["episode_return"]
        self._task[:], self._candidates[:] = state["task"], state["candidates"]
        self._carry = as_tensors(state["carry"])
        self._exploration.load_state_dict(state["exploration"])
        self._rng.bit_generator.state = state["rng"]
        with self._global_randomness.active():
            lost = np.flatnonzero([not self._play_again(i) for i in range(len(self._envs))])
            set_global_state(state["global_rngs"])
            if len(lost):
                self._begin_episodes(lost)
        return len(lost)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _step(self, rows: Transitions) -> np.ndarray:
        """Fill `rows` with a step of each of the first environments. Returns those that ended."""
        count = len(rows)
        rows.obs[:], rows.task[:] = self._obs[:count], self._task[:count]
        rows.action[:] = self._choose_actions(count)
        for i, action in enumerate(rows.action.tolist()):
            step = self._envs[i].step(action)
            self._episode_actions[i].append(action)
            rows.next_obs[i], rows.cumulants[i], rows.terminated[i], rows.truncated[i] = step
        self._obs[:count] = rows.next_obs
        # With memory, equal observations need not be equal states, as along a corridor.
        still = np.flatnonzero((rows.obs == rows.next_obs) & (not self._carry))
        self._draw_tasks(self._idling(still))
        self._exploration.cut_short(still, self._play.idle_repeats)
        self._episode_return[:count] += (rows.cumulants * rows.task).sum(1)
        self._episode_length[:count] += 1
        return np.flatnonzero(rows.terminated | rows.truncated)

    def _cut(self, rows: Transitions) -> np.ndarray:
        """Truncates some of these steps' episodes, which go unreported. Returns which."""
        return np.zeros(0, np.int64)

    def _idling(self, still: np.ndarray) -> np.ndarray:
        """Those that get a new task for standing still, which would otherwise fill the replay."""
        if not self._model.features.has_tasks:
            return still
        still = still[~self._exploration.is_repeating[still]]
        redraw = self._play.redraw
        return still[self._rng.random(len(still)) < redraw] if redraw else still[:0]

    def _play_again(self, i: int) -> bool:
        """Whether the episode so far leads to the same observation."""
        obs = self._envs[i].reset(self._reset_seeds[i])
        for action in self._episode_actions[i]:
            if not self._envs[i].allows(action):
                return False
            obs, _, terminated, truncated = self._envs[i].step(action)
            if terminated or truncated:
                return False
        return bool(np.array([obs], self._obs.dtype) == self._obs[i : i + 1])

    @torch.no_grad()
    def _choose_actions(self, count: int) -> np.ndarray:
        """For the first environments. Their memory moves on, and that of the others waits."""
        (seen, carry), greedy = self._memory.step(to_tensors(self._obs), self._carry), None
        if self.weights_version > self._warmup_updates and not self._seeks_novelty.all():
            z = self._model.features.directions(torch.from_numpy(self._candidates))
            greedy = self._act(seen, z).numpy()
        if self.weights_version and self._seeks_novelty.any():
            novel = self._model.seek_novelty(to_tensors(self._obs), mask_tensor(self._obs)).numpy()
            greedy = novel if greedy is None else np.where(self._seeks_novelty, novel.T, greedy.T).T
        actions = self._exploration.choose(greedy, masks_of(self._obs))
        for name, part in self._memory.with_action(carry, torch.from_numpy(actions)).items():
            self._carry[name][:count] = part[:count]
        return actions[:count]

    def _act(self, obs: Observations, z: Tensor) -> Tensor:
        """z: [envs, candidates, d], with the task first"""
        return self._model.choose(obs, z[:, 0], z, mask_tensor(self._obs)).action

    def _draw_tasks(self, envs: np.ndarray) -> None:
        if not len(envs):
            return
        shape = (len(envs), *self._candidates.shape[1:])
        tasks = self._sampler.sample(self._rng, shape[0] * shape[1]).reshape(shape)
        self._candidates[envs] = self._candidates_from(tasks, self._rng)
        if self._model.features.has_tasks:
            self._task[envs] = tasks[:, 0]

    def _begin_episodes(self, envs: np.ndarray) -> None:
        self._draw_tasks(envs)
        self._episode_return[envs] = self._episode_length[envs] = 0
        for i in envs:
            self._reset_seeds[i], self._episode_actions[i] = draw_seed(self._rng), []
            self._obs[i] = self._envs[i].reset(self._reset_seeds[i])
        for part in self._carry.values():
            part[envs] = 0
        self._exploration.cut_short(envs)


class ActorCollector(Collector):
    """Follows the actor alone. Episodes are often long, so tasks change within them too."""

    exploration = NoisyExploration
    _model: ActorModel

    def _act(self, obs: Observations, z: Tensor) -> Tensor:
        return self._model.own_actions(obs, z[:, 0])

    def _cut(self, rows: Transitions) -> np.ndarray:
        """A discounted return is earned early, so most environments play only the start."""
        horizons = self._episode_length[: len(rows)] * (1 - self._model.spec.gamma)
        limits = _SHORTEST_EPISODE * np.resize([np.inf, 1, 2, 4], len(rows))
        is_cut = (horizons >= limits) & ~self._seeks_novelty[: len(rows)]
        rows.truncated[envs := np.flatnonzero(is_cut)] = True
        return envs

    def _idling(self, still: np.ndarray) -> np.ndarray:
        is_due = self._rng.random(len(self._envs)) * _STEPS_PER_TASK < 1
        return np.union1d(super()._idling(still), np.flatnonzero(is_due))


def build_collector(
    method: Method, factory: EnvFactory, index: int, rng: np.random.Generator
) -> Collector:
    kind = ActorCollector if method.model.spec.env.is_continuous else Collector
    return kind(method, factory, index, rng)
