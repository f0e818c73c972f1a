"""A first look at a run's environment and data set, which tells its spaces."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sfdist.agent.features.phi import learned_kind
from sfdist.agent.model import ModelSpec
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.base.watchdog import clock
from sfdist.config.loading import CONFIG, load_config
from sfdist.config.schema import Config
from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.formats import locate
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.suite import Suite
from sfdist.tracking.console import say


@dataclass(frozen=True)
class World:
    """The environment, and the test tasks that are played in it."""

    factory: EnvFactory
    suite: Suite
    step_s: float  # how long its first step took


@dataclass(frozen=True)
class Probe:
    env: EnvSpec
    data: Dataset | None
    first_step: tuple[EnvFactory, Transitions, float] | None  # with its seconds

    @classmethod
    def of(cls, config: Config) -> Self:
        env, first_step, time_limit = None, None, config.env.max_episode_steps
        if config.env.id or not config.data.path:
            takes_scalar = config.features.is_learned or config.features.source is not None
            factory = EnvFactory(config.env, takes_scalar)
            clock.slowest_step_s = 0
            env, step = factory.first_step()
            first_step = factory, step, clock.slowest_step_s
            time_limit = time_limit or factory.registered_time_limit
        if not config.data.path:
            assert env is not None
            return cls(env, None, first_step)
        data = Dataset.check(locate(config.data.path), env, time_limit)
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
        (suite := Suite.for_run(config, self.env, factory.time_limit)).try_rewards(step)
        return World(factory, suite, step_s)


def hosting(
    run_dir: Location, factory: EnvFactory, env: EnvSpec, agent: ModelSpec
) -> tuple[EnvFactory, EnvSpec]:
    """The environment as a run's agent must meet it. Refuses one that it was not made for."""
    if load_config(run_dir / CONFIG).env.id is None and env.can_host(agent.env):
        if difference := env.difference_from(agent.env, rewards_too=False):
            say(
                f"Warning: the run took its spaces from its data, so make sure that they came from "
                f"{factory.id}. That differs in {difference}."
            )
        seen = replace(agent.env, num_cumulants=env.num_cumulants)
        factory, env = factory.with_actions(agent.env.actions), seen
    has_tasks = not agent.features.is_learned or learned_kind(agent.features).needs_rewards
    if difference := env.difference_from(agent.env, rewards_too=has_tasks):
        raise InputError(
            f"env.id: {factory.id} differs from the training environment in {difference}"
        )
    return factory, env.encoded_as(agent.env)
