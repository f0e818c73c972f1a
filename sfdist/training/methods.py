"""What each `baseline` is trained with: its objectives, collector, tasks and hyperparameters."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator

from sfdist.agent.baselines import build_model
from sfdist.agent.continuous import ActorModel
from sfdist.agent.features.phi import LearnedPhi, learned_kind
from sfdist.agent.features.reward_free import BackwardFeatures
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.policy import unit
from sfdist.agent.psi import ScaledPsi
from sfdist.agent.support import LearnedSupport
from sfdist.base.errors import InputError
from sfdist.base.seeding import draw_seed, stream
from sfdist.config.schema import Baseline, Config, TasksConfig
from sfdist.data.sampling import Sampler, SequenceSampler, StackSampler, TraceSampler
from sfdist.data.transitions import EnvSpec, Weights
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.suite import Suite
from sfdist.learning.actor_critic import (
    ActorObjective,
    CriticObjective,
    CriticPasses,
    UvfaCriticObjective,
)
from sfdist.learning.baselines import PerTaskSf, PrintedUsfa, Uvfa
from sfdist.learning.fast_path import passes_for, precision_for
from sfdist.learning.features import FeatureObjective
from sfdist.learning.forward_backward import BackwardObjective
from sfdist.learning.learner import Learner
from sfdist.learning.objective import Objective, Schedule
from sfdist.learning.replicas import Replicas
from sfdist.learning.support import SupportObjective
from sfdist.learning.tasks import TaskSampler, around, trained_region
from sfdist.learning.usfa import Usfa
from sfdist.training.collector import ActorCollector, Collector
from sfdist.training.defaults import is_reward_free, trains_for_goals
from sfdist.training.hyperparameters import Changes, Hyperparameters

# Their rewards are often dense, with small gaps between actions, which a softmax would blur.
_WITH_LEARNED_FEATURES: Changes = {"psi": {"softness": 0}}
# What psi sees then changes with each update, and batches that share a pass would tear sequences.
_WITH_A_GRU: Changes = {"psi": {"updates_per_target_pass": 1}}
_LONGEST_GOAL_HORIZON = 100
_LANDMARKS = 512  # routes need psi for every pair of them


class Method:
    """The default agent."""

    objective: ClassVar[type[Usfa]] = Usfa
    collector: ClassVar[type[Collector]] = Collector
    changes: ClassVar[Changes] = {}
    waves = 0

    def __init__(self, config: Config, changes: Changes) -> None:
        self._config = config
        learned = _WITH_LEARNED_FEATURES if config.features.is_learned else {}
        recurrent = _WITH_A_GRU if config.network.memory == "gru" else {}
        self.hyperparameters = Hyperparameters.of(config, learned, recurrent, self.changes, changes)

    @property
    def landmarks(self) -> int:
        return _LANDMARKS * (self._config.baseline == "none" and is_reward_free(self._config))

    def sampler(self) -> Sampler:
        config, features, hyper = self._config, self._config.features, self.hyperparameters.psi
        needs_goals = features.is_learned and learned_kind(features).needs_goals
        to_goal = 1 / max(1 - config.gamma, 1 / _LONGEST_GOAL_HORIZON) if needs_goals else None
        steps = config.network.memory_steps or 1
        return {
            "none": TraceSampler(hyper.trace_steps, to_goal),
            "stack": StackSampler(hyper.trace_steps, to_goal, steps),
            "gru": SequenceSampler(hyper.batch_size, to_goal, steps),
        }[config.network.memory]

    def training_tasks(self, model: Model, suite: Suite | None) -> np.ndarray:
        """Those that are saved as GPI's candidates."""
        rng, count = stream(self._config.seed, "candidates"), self._config.gpi.samples
        played = self._distribution(model).representatives(rng, count)
        if self._config.learner.z_tasks is None:
            return played
        return np.vstack([played, self.z_sampler(model).sample(rng, count)])

    def task_sampler(self, model: Model) -> TaskSampler:
        """Of the tasks that are played."""
        return self._distribution(model)

    def z_sampler(self, model: Model) -> TaskSampler:
        """Of the tasks whose policies are learned, beside those near the one that was played."""
        if (kind := self._config.learner.z_tasks) is None:
            return self.task_sampler(model)
        if not model.features.has_tasks:
            raise InputError(
                f"learner.z_tasks: features.kind={self._config.features.kind} has no tasks, and "
                "already learns the policy of every z"
            )
        return TaskSampler(TasksConfig(kind=kind), model.spec.env.num_cumulants)

    def with_region(self, spec: ModelSpec) -> ModelSpec:
        """An older checkpoint lacks it, but it follows from the run's settings."""
        if spec.region:
            return spec
        model, spread = build_model(spec), self.hyperparameters.psi.z_spread
        played = self.task_sampler(model)
        drawn = self.z_sampler(model) if self._config.learner.z_tasks else played
        return replace(spec, region=trained_region(played, drawn, spread, spec.features.is_learned))

    def _distribution(self, model: Model) -> TaskSampler:
        """Features that know no reward have their own."""
        if model.features.has_tasks:
            return TaskSampler(self._config.tasks, model.spec.env.num_cumulants)
        return TaskSampler(TasksConfig(kind="sphere"), model.features.dim)

    def build_collector(
        self, spec: ModelSpec, factory: EnvFactory, index: int, warmup: int, rng: Generator
    ) -> Collector:
        model, hyper = build_model(spec), self.hyperparameters.collector
        tasks = self.task_sampler(model)
        return self.collector(model, hyper, factory, tasks, index, warmup, rng)

    def build_learner(
        self,
        spec: ModelSpec,
        schedule: Schedule,
        device: str,
        features: Weights,
        replicas: Replicas,
    ) -> Learner:
        config, hyper, objectives = self._config, self.hyperparameters, dict[str, Objective]()
        rng = stream(config.seed, "learner")
        model = build_model(spec, draw_seed(rng))
        model.start_from(features)
        model.to(device)
        if device == "cuda":  # a user's dropout draws from it
            torch.cuda.manual_seed(draw_seed(stream(config.seed, "cuda")))
        policy = self._policy_objectives(model, schedule, rng)
        if isinstance(phi := model.features, LearnedPhi):
            shared = hyper.features, schedule, stream(config.seed, "features")
            if isinstance(phi.kind, BackwardFeatures) and isinstance(policy["psi"], Usfa):
                objectives["features"] = BackwardObjective(model, policy["psi"], *shared)
            else:
                objectives["features"] = FeatureObjective(phi, *shared)
        if isinstance(support := model.support, LearnedSupport):
            objectives["support"] = SupportObjective(support, model.psi, hyper.support, schedule)
        return Learner(model, objectives | policy, hyper.psi.batch_size, replicas)

    def _policy_objectives(
        self, model: Model, schedule: Schedule, rng: Generator
    ) -> dict[str, Objective]:
        tasks, passes = (
            self.z_sampler(model),
            partial(passes_for, self._config, model.spec.env.actions),
        )
        return {
            "psi": self.objective(model, self.hyperparameters.psi, schedule, tasks, rng, passes)
        }


class GoalMethod(Method):
    """For discrete actions and reward-free features, with most z drawn from goals."""

    changes: ClassVar[Changes] = {
        "psi": {
            "near_share": 0.8,
            "first_gamma": 0.8,
            "shares_scale": True,
            "bounds_margin": 1e30,  # clipping whitened features one by one leaks value at each step
            "weight_decay": 0.01,
        },
        # The moments trail phi, so the whitening is right only a while after the freeze.
        "features": {"moment_share": 0.1, "whitening_span": 1.5},
    }


class ShortSightedMethod(GoalMethod):
    """Every task is routed, so every z is a goal's."""

    changes: ClassVar[Changes] = {
        **GoalMethod.changes,
        "psi": {**GoalMethod.changes["psi"], "near_share": 1},
    }


class ActorMethod(Method):
    """The default agent for continuous actions."""

    objective: ClassVar[type[Usfa]] = CriticObjective
    collector = ActorCollector
    changes: ClassVar[Changes] = {
        "psi": {"weight_decay": 0.01},
        "collector": {"epsilon_range": 10},
    }

    def _policy_objectives(
        self, model: Model, schedule: Schedule, rng: Generator
    ) -> dict[str, Objective]:
        assert isinstance(model, ActorModel)
        hyper, precision = self.hyperparameters, precision_for(self._config, model.psi)

        def passes(critics: ScaledPsi, rows: int = 0) -> CriticPasses:
            return CriticPasses(critics, precision)

        critic = self.objective(model, hyper.psi, schedule, self.z_sampler(model), rng, passes)
        actor = ActorObjective(model, critic, hyper.actor, schedule, passes(model.psi))
        return {"psi": critic, "actor": actor}


class GoalActorMethod(ActorMethod):
    """For continuous actions and reward-free features, on a data set."""

    waves, changes = 24, GoalMethod.changes


class UvfaActorMethod(ActorMethod):
    objective = UvfaCriticObjective


class PrintedCollector(Collector):
    def _candidates_from(self, tasks: np.ndarray) -> np.ndarray:
        played = tasks[:, :1].repeat(self._hyper.sampled_candidates, axis=1)
        near = around(played, self._hyper.z_spread, self._rng)
        return np.concatenate([unit(tasks[:, :1]), near], axis=1)


class PrintedMethod(Method):
    objective, collector = PrintedUsfa, PrintedCollector
    changes: ClassVar[Changes] = {
        "psi": {"value_loss_weight": 0, "trace_steps": 1, "softness": 0},
        "collector": {"redraw": 0, "epsilon_range": 1, "longest_repeat": 1},
    }


class UvfaMethod(Method):
    objective = Uvfa


class PerTaskMethod(Method):
    objective = PerTaskSf
    changes: ClassVar[Changes] = {"psi": {"z_spread": 0}}

    def task_sampler(self, model: Model) -> TaskSampler:
        tasks = TasksConfig(kind="fixed", fixed=model.spec.training_tasks)
        return TaskSampler(tasks, model.spec.env.num_cumulants)


class TestTaskMethod(PerTaskMethod):
    def training_tasks(self, model: Model, suite: Suite | None) -> np.ndarray:
        if suite is None or suite.weights is None:
            raise InputError("baseline: test_task needs test tasks that weigh the cumulants")
        return suite.weights


_CONTINUOUS_METHODS: dict[Baseline, type[Method]] = {"none": ActorMethod, "uvfa": UvfaActorMethod}
METHODS: dict[Baseline, type[Method]] = {
    "none": Method,
    "printed": PrintedMethod,
    "uvfa": UvfaMethod,
    "per_task": PerTaskMethod,
    "best_at_start": PerTaskMethod,
    "test_task": TestTaskMethod,
}


def method_for(config: Config, env: EnvSpec, changes: Changes) -> Method:
    if trains_for_goals(config) and not env.is_continuous:
        return (ShortSightedMethod if config.learner.psi_gamma < 1 else GoalMethod)(config, changes)
    if not env.is_continuous:
        return METHODS[config.baseline](config, changes)
    if config.baseline not in _CONTINUOUS_METHODS:
        raise InputError(
            f"baseline: {config.baseline} maximises over a list of actions, but those of "
            f"{config.env.id} are continuous. Only uvfa applies"
        )
    if config.learner.compile:
        raise InputError("learner.compile: is only for discrete actions")
    if config.learner.psi_gamma < 1:
        raise InputError("learner.psi_gamma: is only for discrete actions")
    if trains_for_goals(config):
        return GoalActorMethod(config, changes)
    return _CONTINUOUS_METHODS[config.baseline](config, changes)
