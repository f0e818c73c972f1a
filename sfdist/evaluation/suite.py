"""The test tasks and episodes. Nothing here depends on the training seed, so runs compare."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from sfdist.agent.features.phi import is_reward_free
from sfdist.agent.inference import TaskFit
from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.base.errors import InputError
from sfdist.base.seeding import draw_seed, stream
from sfdist.config.schema import Config, EvaluationConfig, TasksConfig
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.envs.optima import Optima, goal_optima, task_optima
from sfdist.envs.own_tasks import OwnTasks
from sfdist.evaluation.tasks import (
    Examples,
    FunctionTask,
    GoalTask,
    PosedTask,
    Task,
    WeightedTask,
    goal_tasks,
    read_examples,
)
from sfdist.learning.tasks import TaskSampler, as_tasks

_STEPS_PER_TASK = 1000  # sets the default number of episodes
_FEWEST_EPISODES, _MOST_EPISODES = 2, 20
_VALIDATION_EPISODES = 20  # over all tasks, and at least one of each
_DEFAULT_TASKS = EvaluationConfig().num_tasks
_MOST_PLAYED, _MOST_LABELS = 5_000_000, 200_000_000
_DEFAULT_REFERENCE, _MOST_FRONT_TASKS = -100, 10_000
_SAME_DIRECTION = 1 - 1e-9  # as a cosine
_NONE = OwnTasks()
_FITTED = "The returns are of the fitted reward w . phi, as evaluation.transitions gives no other."
_NO_FRONT = (
    "evaluation.reference_point has no effect, as these tasks trace no front. That needs two "
    f"cumulants, and up to {_MOST_FRONT_TASKS:,} tasks with no negative weight, as from "
    "evaluation.tasks=simplex."
)


@dataclass(frozen=True)
class Attempt:
    """What the agent is told of a task, and what it is then paid."""

    w: np.ndarray
    pay: Callable[[Transitions], np.ndarray]
    fit: TaskFit | None = None  # None if `w` is the task itself
    options: dict[str, Any] = field(default_factory=dict)  # of a reset, whose goal then gives `w`


@dataclass(frozen=True)
class Suite:
    tasks: Sequence[Task] | Examples
    episodes: int  # for each task
    labelled_steps: int  # of the agent's own, from which each `w` is inferred; 0 if none is needed
    purpose: str = "test"  # suites of other purposes play other episodes
    reference_point: np.ndarray | None = None  # for the hypervolume; None if there is no front
    shares_starts: bool = False  # whether every task plays the same episodes
    notes: tuple[str, ...] = ()  # on what the results mean
    names: tuple[str, ...] = ()  # of the tasks, if the user or their environment has any for them
    cumulant_names: tuple[str, ...] = ()
    is_drawn: bool = False  # whether the tasks stand for a distribution

    def __post_init__(self) -> None:
        tasks = len(self.labels)
        if tasks * self.episodes > _MOST_PLAYED:
            raise InputError(
                f"evaluation.episodes: {self.episodes:,} for each of {tasks:,} tasks is more than "
                f"the limit of {_MOST_PLAYED:,} in all"
            )
        if tasks * self.labelled_steps > _MOST_LABELS:
            raise InputError(
                f"evaluation.labelled_steps: {self.labelled_steps:,} for each of {tasks:,} tasks "
                f"is more than the limit of {_MOST_LABELS:,} in all"
            )

    @classmethod
    def for_run(cls, config: Config, env: EnvSpec, time_limit: int, own: OwnTasks = _NONE) -> Self:
        suite = cls._of_tasks(config, env, time_limit, own)
        suite = replace(suite, cumulant_names=names_of_cumulants(config, env, own))
        is_idle = config.evaluation.reference_point and suite.reference_point is None
        return replace(suite, notes=(*suite.notes, _NO_FRONT)) if is_idle else suite

    @classmethod
    def _of_tasks(cls, config: Config, env: EnvSpec, time_limit: int, own: OwnTasks) -> Self:
        settings, is_learned = config.evaluation, config.features.is_learned
        default = min(max(_STEPS_PER_TASK // time_limit, _FEWEST_EPISODES), _MOST_EPISODES)
        episodes, labelled = settings.episodes or default, settings.labelled_steps
        if settings.transitions is not None:
            examples = read_examples(settings.transitions, env, is_learned)
            return cls(examples, episodes, 0, notes=(_FITTED,))
        if settings.reward is not None:
            return cls([FunctionTask(settings.reward, env)], episodes, labelled)
        if settings.goals is not None:
            goals = goal_tasks(settings.goals, env.observations, settings.goal_tolerance)
            return cls(goals, episodes, labelled)
        if settings.tasks is None and config.start_from and config.tasks.reward:
            return cls([FunctionTask(config.tasks.reward, env, "tasks.reward")], episodes, labelled)
        listed = _listed_tasks(config, env.num_cumulants)
        takes_own = (
            listed is None and settings.tasks is None and settings.num_tasks == _DEFAULT_TASKS
        )
        if settings.tasks is None and own.goals and is_reward_free(config.features):
            posed = [PosedTask(name, {"task_id": n}) for n, name in enumerate(own.goals, start=1)]
            return cls(posed, settings.episodes or _MOST_EPISODES, 0)
        if takes_own and len(own.rewards) == env.num_cumulants:
            each = [WeightedTask(weights) for weights in np.eye(env.num_cumulants)]
            return cls(each, episodes, labelled if is_learned else 0, names=own.rewards)
        weights = _drawn_tasks(config, env.num_cumulants) if listed is None else listed
        tasks = list(map(WeightedTask, weights))
        if env.num_cumulants == len(tasks) == 1 and not settings.episodes:
            episodes *= _DEFAULT_TASKS  # as many in all as a vector reward gets
        return cls(
            tasks,
            episodes,
            labelled if is_learned else 0,
            reference_point=_reference_point(config, weights),
            names=tuple(settings.tasks) if isinstance(settings.tasks, dict) else (),
            is_drawn=listed is None and config.baseline != "test_task",  # it can play no others
        )

    def weighing(self, tasks: np.ndarray) -> Self:
        """With these tasks in place of its own."""
        return replace(self, tasks=list(map(WeightedTask, tasks.astype(np.float64))), names=())

    def for_choosing(self, config: Config) -> Self:
        """The episodes on which a run's best agent is chosen. Drawn tasks are drawn anew."""
        suite = replace(self, purpose="validation")
        with suppress(InputError):
            suite = self.for_validation(config) if self.is_drawn else suite
        episodes = math.ceil(_VALIDATION_EPISODES / len(suite.labels))
        return replace(suite, episodes=min(episodes, self.episodes))

    def for_validation(self, config: Config) -> Self:
        """Tasks from the same distribution, none of which points the way of a test task."""
        if (tests := self.weights) is None:
            raise InputError("early_terminate: validation needs tasks that weigh the cumulants")
        sampler = held_out_sampler(config, tests.shape[1])
        drawn = sampler.sample(stream(0, "validation tasks"), config.evaluation.num_tasks)
        is_apart = (unit(drawn.astype(np.float64)) @ unit(tests).T).max(1) < _SAME_DIRECTION
        if tests.shape[1] == 1 or not is_apart.any():
            raise InputError("early_terminate: there are no tasks apart from the test tasks")
        return replace(self.weighing(drawn[is_apart]), purpose="validation")

    @property
    def labels(self) -> list[object]:
        if isinstance(self.tasks, Examples):
            return [self.tasks.label]
        return [task.label for task in self.tasks]

    @property
    def weights(self) -> np.ndarray | None:
        """[tasks, cumulants], if the tasks are of that kind."""
        tasks = [] if isinstance(self.tasks, Examples) else self.tasks
        found = [task.weights for task in tasks if isinstance(task, WeightedTask)]
        return np.array(found) if found else None

    def attempts(self, model: Model, labelled: Transitions | None) -> list[Attempt]:
        """An inferred `w` comes from the rewards of the labelled steps and from nothing else."""
        tasks = self.tasks
        if isinstance(tasks, Examples):
            (fit,) = model.fit_tasks(model.phi(tasks.rows), tasks.rewards[:, None])
            return [Attempt(fit.w, partial(_fitted_rewards, model, fit.w), fit)]
        if posed := [task for task in tasks if isinstance(task, PosedTask)]:
            unknown = np.zeros(model.features.dim)
            return [Attempt(unknown, task.rewards, options=task.options) for task in posed]
        if labelled is None:
            assert not self.labelled_steps
            assert self.weights is not None
            return [Attempt(w, task.rewards) for w, task in zip(self.weights, tasks, strict=True)]
        rewards = np.column_stack([task.rewards(labelled) for task in tasks])
        fits = model.fit_tasks(model.phi(labelled), rewards)
        return [Attempt(fit.w, task.rewards, fit) for fit, task in zip(fits, tasks, strict=True)]

    def try_rewards(self, step: Transitions) -> None:
        """So that a broken reward function is met before the training, not after it."""
        for task in [] if isinstance(self.tasks, Examples) else self.tasks[:1]:
            task.rewards(step)

    def reset_seed(self, task: int, episode: int) -> int:
        purpose = f"{self.purpose} episode"
        return draw_seed(stream(episode, purpose, 0 if self.shares_starts else task))


def _fitted_rewards(model: Model, w: np.ndarray, rows: Transitions) -> np.ndarray:
    return model.summed(torch.tensor(model.phi(rows))).numpy() @ w


def names_of_cumulants(config: Config, env: EnvSpec, own: OwnTasks = _NONE) -> tuple[str, ...]:
    names = config.env.cumulant_names
    if names is None:
        return own.rewards if len(own.rewards) == env.num_cumulants else ()
    if len(names) != env.num_cumulants:
        raise InputError(
            f"env.cumulant_names: has {len(names)} names, but there are {env.num_cumulants} "
            "cumulants"
        )
    return tuple(names)


def _listed_tasks(config: Config, dim: int) -> np.ndarray | None:
    """An agent that is refined for some tasks is tested on those."""
    tasks = config.evaluation.tasks
    if isinstance(tasks, list | dict):
        rows = list(tasks.values()) if isinstance(tasks, dict) else tasks
        return as_tasks(rows, dim, "evaluation.tasks")
    is_refined = config.start_from and config.tasks.kind == "fixed"
    if is_refined and tasks is None and config.learner.z_tasks is None:
        return as_tasks(config.tasks.fixed or np.eye(dim).tolist(), dim, "tasks.fixed")
    return None


def _drawn_tasks(config: Config, dim: int) -> np.ndarray:
    settings = config.evaluation
    if dim == 1 and config.features.is_learned:
        if settings.tasks:
            raise InputError("evaluation.tasks: a scalar reward has no tasks to draw from")
        return np.ones((1, 1))  # the environment's own scalar reward
    sampler = held_out_sampler(config, dim)
    return sampler.sample(stream(0, "test tasks"), settings.num_tasks).astype(np.float64)


def _reference_point(config: Config, weights: Any) -> np.ndarray | None:
    """A front needs two objectives or more, each of which no task dislikes."""
    given, (tasks, dim) = config.evaluation.reference_point, weights.shape
    if given and len(given) != dim:
        raise InputError(
            f"evaluation.reference_point: has length {len(given)}, "
            f"but the environment has {dim} cumulants"
        )
    if dim == 1 or tasks > _MOST_FRONT_TASKS or (weights < 0).any() or not weights.any(1).all():
        return None
    return np.array(given or [_DEFAULT_REFERENCE] * dim, float)


def held_out_sampler(config: Config, dim: int) -> TaskSampler:
    if isinstance(config.evaluation.tasks, str):
        return TaskSampler(TasksConfig(kind=config.evaluation.tasks), dim)
    return trained_sampler(config, dim)


def trained_sampler(config: Config, dim: int) -> TaskSampler:
    """The distribution whose policies are learned, or for a list of tasks the one around them."""
    if config.learner.z_tasks:
        return TaskSampler(TasksConfig(kind=config.learner.z_tasks), dim)
    sampler = TaskSampler(config.tasks, dim)
    if sampler.fixed is None:
        return sampler
    return TaskSampler(TasksConfig(kind="simplex" if (sampler.fixed >= 0).all() else "sphere"), dim)


def suite_optima(suite: Suite, factory: EnvFactory, gamma: float) -> Optima:
    count = len(suite.labels)

    def seeds() -> list[list[int]]:
        return [[suite.reset_seed(task, n) for n in range(suite.episodes)] for task in range(count)]

    if (weights := suite.weights) is not None:
        return task_optima(factory, gamma, weights, seeds)
    tasks = [] if isinstance(suite.tasks, Examples) else suite.tasks
    if goals := [task.record.item()[0] for task in tasks if isinstance(task, GoalTask)]:
        return goal_optima(factory, gamma, goals, seeds)
    return Optima.unknown(
        count, "an optimum is known only for evaluation.tasks or evaluation.goals"
    )
