"""The test tasks that a benchmark's environment brings with it."""

from contextlib import closing
from dataclasses import dataclass
from typing import Self

from sfdist.envs.factory import EnvFactory


@dataclass(frozen=True)
class OwnTasks:
    rewards: tuple[str, ...] = ()  # the name of the task that each cumulant pays for
    goals: tuple[str, ...] = ()  # of those that `reset(options={"task_id": n})` poses, from 1 on
    has_physics: bool = False  # whether `rewards_at` gives the cumulants of a simulator's state

    @classmethod
    def of(cls, factory: EnvFactory) -> Self:
        if factory.config.cumulants != "reward":
            return cls()
        with closing(factory.make()) as env:
            inner = env.gym_env.unwrapped
            posed = getattr(inner, "task_infos", ()) if hasattr(inner, "num_tasks") else ()
            return cls(
                tuple(getattr(inner, "task_names", ())),
                tuple(each["task_name"] for each in posed),
                hasattr(inner, "rewards_at"),
            )
