"""The test tasks and episodes. Nothing here depends on the training seed, so runs compare."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sfdist.agent.tasks import TaskSampler, as_tasks
from sfdist.config.schema import Config, TasksConfig
from sfdist.seeding import draw_seed, stream

_STEPS_PER_TASK = 1000  # sets the default number of episodes
_FEWEST_EPISODES, _MOST_EPISODES = 2, 20


@dataclass(frozen=True)
class Suite:
    tasks: np.ndarray  # [tasks, cumulants]
    episodes: int  # for each task

    @classmethod
    def for_run(cls, config: Config, dim: int, time_limit: int) -> Self:
        settings = config.evaluation
        if settings.tasks is not None:
            tasks = as_tasks(settings.tasks, dim, "evaluation.tasks")
        else:
            sampler = _held_out_sampler(config.tasks, dim)
            tasks = sampler.sample(stream(0, "test tasks"), settings.num_tasks).astype(np.float64)
        default = min(max(_STEPS_PER_TASK // time_limit, _FEWEST_EPISODES), _MOST_EPISODES)
        return cls(tasks, settings.episodes or default)

    def reset_seed(self, task: int, episode: int) -> int:
        return draw_seed(stream(episode, "test episode", task))


def _held_out_sampler(training: TasksConfig, dim: int) -> TaskSampler:
    """The training distribution, unless it is a list, from which nothing can be held out."""
    sampler = TaskSampler(training, dim)
    if sampler.fixed is None:
        return sampler
    return TaskSampler(TasksConfig(kind="simplex" if (sampler.fixed >= 0).all() else "sphere"), dim)
