"""A first look at a run's environment and data set, which tells its spaces."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from sfdist.agent.features.phi import is_reward_free
from sfdist.base.watchdog import clock
from sfdist.config.schema import Config
from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.ends.reading import Reading
from sfdist.data.sets.formats import locate
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.episodes import terminates_after
from sfdist.envs.factory import EnvFactory
from sfdist.envs.own_tasks import OwnTasks
from sfdist.evaluation.suite import Suite
from sfdist.training.source import features_of


@dataclass(frozen=True)
class World:
    """The environment, and the test tasks that are played in it."""

    factory: EnvFactory
    suite: Suite
    step_s: float  # how long its first step took
    has_physics: bool  # as in `OwnTasks`


@dataclass(frozen=True)
class Probe:
    env: EnvSpec
    data: Dataset | None
    first_step: tuple[EnvFactory, Transitions, float] | None  # with its seconds

    @classmethod
    def of(cls, config: Config, saved: EnvSpec | None = None) -> Self:
        """With no environment, a run that goes on keeps the spaces that it `saved`."""
        env, first_step = None, None
        if config.env.id or not config.data.path:
            takes_scalar = config.features.is_learned or config.features.source is not None
            factory = EnvFactory(config.env, takes_scalar)
            clock.slowest_step_s = 0
            env, step = factory.first_step()
            first_step = factory, step, clock.slowest_step_s
        if not config.data.path:
            assert env is not None
            return cls(env, None, first_step)
        reading = _reading(config, first_step[0] if first_step else None)
        data = Dataset.check(locate(config.data.path), env, reading)
        if saved and not env:
            data = replace(data, spec=saved)
        return cls(data.spec, data, first_step)

    @property
    def found(self) -> dict[str, Any]:
        """The values that a run writes down. A path is absolute, as it may go on from elsewhere."""
        path = {"data.path": self.data.path} if self.data else {}
        limit = {"env.max_episode_steps": self.first_step[0].time_limit} if self.first_step else {}
        return path | limit

    def world(self, config: Config) -> World | None:
        if self.first_step is None:
            return None
        factory, step, step_s = self.first_step
        own = OwnTasks.of(factory)
        (suite := Suite.for_run(config, self.env, factory.time_limit, own)).try_rewards(step)
        return World(factory, suite, step_s, own.has_physics)


def _reading(config: Config, factory: EnvFactory | None) -> Reading:
    data, limit = config.data, config.env.max_episode_steps
    reading = Reading(data.ends, data.terminals, limit, is_reward_free(features_of(config)))
    if factory is None:
        return reading
    limit = limit or factory.registered_time_limit
    return replace(reading, time_limit=limit, terminates_after=partial(terminates_after, factory))
