"""Steps many environments with batched inference, each episode under a task of its own."""

from dataclasses import replace
from functools import partial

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
from sfdist.envs.rollouts import Rollouts
from sfdist.learning.hardware import keep_freed_memory
from sfdist.learning.method import Method
from sfdist.training.exploration import Exploration, NoisyExploration

_SAMPLED_CANDIDATES = 3  # beside the task itself, drawn afresh for each episode
_STEPS_PER_TASK = 250  # on average, with continuous actions
_SHORTEST_EPISODE = 1.5  # in horizons of the discount, with continuous actions
_LENGTHS = np.array([np.inf, 1, 2, 4])  # times that, for the agent's own copies in turn


class Collector:
    """It is the `Player` of its own rollouts."""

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
        self._schedule = method.schedule
        epsilons = config.epsilon * np.geomspace(1, 1 / self._play.epsilon_range, count)
        is_seeker = np.arange(count) % self._play.seeker_every == 0
        self._seeks_novelty = is_seeker & (model.spec.explore == "rnd")
        epsilons[self._seeks_novelty] *= self.exploration.seekers_share
        repeats = self._play.longest_repeat
        self._exploration = self.exploration(epsilons, self.spec.actions, rng, repeats)

        keep_freed_memory()
        self._memory, self._carry = model.psi.memory, model.psi.memory.blank(count)
        self._task = np.zeros((count, dim), np.float32)  # stays zero if phi knows no reward
        # As tasks, the one played first. Their z follow from the current weights at each step.
        self._candidates = np.zeros((count, 1 + _SAMPLED_CANDIDATES, tasks.dim), np.float32)
        self._episode_return = np.zeros(count)
        self._episodes, self._return_sum, self._length_sum = 0, 0.0, 0  # since the last report
        self._envs = factory.make_batch(self.spec, count)
        with self._global_randomness.active():
            self._rollouts = Rollouts(self._envs, self, rng, first_id=index * count)

    def load_weights(self, weights: Weights, version: int) -> None:
        self._model.load_weights(weights)
        self.weights_version = version

    def collect(self, steps: int) -> tuple[Rollout, RolloutReport]:
        """Take exactly `steps` steps, going round the environments."""
        self._episodes, self._return_sum, self._length_sum = 0, 0.0, 0
        with self._global_randomness.active():
            rollout, age = self._rollouts.take(steps)
        rows = rollout.transitions
        rows = replace(rows, cumulants=rows.cumulants.astype(np.float32))
        returns, tally = None, None
        if self._model.features.has_tasks:
            returns = self._return_sum
            tally = Tally.of(rows.cumulants, rows.task, rows.terminated, age)
        sums = self._episodes, returns, self._length_sum
        report = RolloutReport(steps, self.weights_version, *sums, tally)
        return replace(rollout, transitions=rows), report

    def state_dict(self) -> State:
        with self._global_randomness.active():
            global_rngs = global_state()
        return self._envs.state_dict() | {
            "carry": as_arrays(self._carry),
            "task": self._task.copy(),
            "candidates": self._candidates.copy(),
            "episode_return": self._episode_return.copy(),
            "exploration": self._exploration.state_dict(),
            "rng": self._rng.bit_generator.state,
            "global_rngs": global_rngs,
        }

    def load_state_dict(self, state: State) -> int:
        """Returns how many episodes could not be taken up, and so began anew."""
        self._episode_return[:] = state["episode_return"]
        self._task[:], self._candidates[:] = state["task"], state["candidates"]
        self._carry = as_tensors(state["carry"])
        self._exploration.load_state_dict(state["exploration"])
        self._rng.bit_generator.state = state["rng"]
        with self._global_randomness.active():
            lost = self._envs.load_state_dict(state)
            set_global_state(state["global_rngs"])
            self._rollouts.begin(lost)
        return len(lost)

    def close(self) -> None:
        self._envs.close()

    def begin(self, envs: np.ndarray) -> None:
        self._draw_tasks(envs)
        self._episode_return[envs] = 0
        for part in self._carry.values():
            part[envs] = 0
        self._exploration.cut_short(envs)

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> np.ndarray:
        seen, carry = self._memory.step(to_tensors(obs), self._carry)
        has_explorer = self.weights_version and self._seeks_novelty.any()
        greedy = partial(self._chosen, obs, seen) if self._has_policy or has_explorer else None
        actions = self._exploration.choose(greedy, masks_of(obs))
        self._next_carry = self._memory.with_action(carry, torch.from_numpy(actions))
        return actions

    def observe(self, envs: np.ndarray, rows: Transitions, age: np.ndarray) -> None:
        for name, part in self._next_carry.items():  # that of the other copies waits
            self._carry[name][envs] = part[envs]
        rows.task[:] = self._task[envs]
        # With memory, equal observations need not be equal states, as along a corridor.
        still = envs[(rows.obs == rows.next_obs) & (not self._carry)]
        self._draw_tasks(self._idling(still))
        self._exploration.cut_short(still, self._play.idle_repeats)
        self._episode_return[envs] += (rows.cumulants * rows.task).sum(1)
        has_ended = (rows.terminated | rows.truncated) & ~self._seeks_novelty[envs]
        self._episodes += int(has_ended.sum())
        self._return_sum += float(self._episode_return[envs[has_ended]].sum())
        self._length_sum += int(age[has_ended].sum())

    @property
    def _has_policy(self) -> bool:
        return self._schedule.has_policy(self.weights_version)

    def _chosen(self, obs: np.ndarray, seen: Observations, envs: np.ndarray) -> np.ndarray:
        """The policy's or the explorer's actions. Each is asked only where it is followed."""
        actions = self.spec.actions.zeros(len(envs))
        seeks = self._seeks_novelty[envs] | (not self._has_policy)
        if len(own := envs[~seeks]):
            z = self._model.features.directions(torch.from_numpy(self._candidates[own]))
            leaves = [leaf.index_select(0, torch.from_numpy(own)) for leaf in seen]
            actions[~seeks] = self._greedy(leaves, z, mask_tensor(obs[own])).numpy()
        if len(shown := obs[envs[seeks]]):
            actions[seeks] = self._model.seek_novelty(to_tensors(shown), mask_tensor(shown)).numpy()
        return actions

    def _idling(self, still: np.ndarray) -> np.ndarray:
        """Those that get a new task for standing still, which would otherwise fill the replay."""
        if not self._model.features.has_tasks:
            return still
        still = still[~self._exploration.is_repeating[still]]
        redraw = self._play.redraw
        return still[self._rng.random(len(still)) < redraw] if redraw else still[:0]

    def _greedy(self, obs: Observations, z: Tensor, mask: Tensor | None) -> Tensor:
        """z: [envs, candidates, d], with the task first"""
        return self._model.choose(obs, z[:, 0], z, mask).action

    def _draw_tasks(self, envs: np.ndarray) -> None:
        if not len(envs):
            return
        shape = (len(envs), *self._candidates.shape[1:])
        tasks = self._sampler.sample(self._rng, shape[0] * shape[1]).reshape(shape)
        self._candidates[envs] = self._candidates_from(tasks, self._rng)
        if self._model.features.has_tasks:
            self._task[envs] = tasks[:, 0]


class ActorCollector(Collector):
    """Follows the actor alone. Episodes are often long, so tasks change within them too."""

    exploration = NoisyExploration
    _model: ActorModel

    def observe(self, envs: np.ndarray, rows: Transitions, age: np.ndarray) -> None:
        """A discounted return is earned early, so most environments play only the start.

        The episodes that are cut for that go unreported.
        """
        super().observe(envs, rows, age)
        if self._envs.can_cut:
            horizons = age * (1 - self._model.spec.gamma)
            turn = (~self._seeks_novelty).cumsum()[envs] - 1
            limits = _SHORTEST_EPISODE * _LENGTHS[turn % len(_LENGTHS)]
            is_cut = (horizons >= limits) & ~self._seeks_novelty[envs]
            rows.truncated[is_cut & ~rows.terminated] = True

    def _greedy(self, obs: Observations, z: Tensor, mask: Tensor | None) -> Tensor:
        return self._model.own_actions(obs, z[:, 0])

    def _idling(self, still: np.ndarray) -> np.ndarray:
        is_due = self._rng.random(len(self._envs)) * _STEPS_PER_TASK < 1
        return np.union1d(super()._idling(still), np.flatnonzero(is_due))


def build_collector(
    method: Method, factory: EnvFactory, index: int, rng: np.random.Generator
) -> Collector:
    kind = ActorCollector if method.model.spec.env.is_continuous else Collector
    return kind(method, factory, index, rng)
