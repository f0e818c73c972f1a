"""A checked run: all that follows from the config, worked out before anything starts."""

import math
from dataclasses import dataclass, replace
from typing import Self

from sfdist.agent.features import learned_kind
from sfdist.agent.learner import Learner
from sfdist.agent.model import Model, ModelSpec, require_whole_state
from sfdist.agent.schedule import Schedule
from sfdist.agent.tasks import unit
from sfdist.agent.transfer import adopt_source
from sfdist.base.errors import InputError
from sfdist.base.seeding import stream
from sfdist.config.schema import Config
from sfdist.data.replay import Replay, bytes_per_row
from sfdist.data.transitions import EnvSpec, Weights
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.suite import Suite
from sfdist.training.collector import Collector
from sfdist.training.memory import require_room_for_networks, require_room_for_replay
from sfdist.training.pacing import MOST_UPDATES_IN_BLOCK, Pace
from sfdist.training.saved_run import LEARNER, Progress, SavedRun, shard_part

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30
_MESSAGE_BYTES = 2**24  # the most that a rollout or a block of batches should weigh
_STEPS_PER_ENV_IN_ROLLOUT, _MOST_STEPS_PER_ENV = 16, 64
_FEWEST_LONG_CALLS = 100  # for each actor, in a run and in the steps that a shard holds
_WARMUP_STEPS = 5000
_LONGEST_GOAL_HORIZON = 100


@dataclass(frozen=True)
class Plan:
    config: Config
    factory: EnvFactory
    spec: ModelSpec
    suite: Suite
    shard_capacity: int
    pace: Pace
    schedule: Schedule
    source: Weights  # the features of `features.source`
    saved: SavedRun | None  # what the run goes on from

    @classmethod
    def check(cls, config: Config, saved: SavedRun | None = None) -> Self:
        """Try each of the user's parts once, so that bad input is met before any training."""
        takes_scalar = config.features.is_learned or config.features.source is not None
        factory = EnvFactory(config.env, takes_scalar)
        env, step = factory.first_step()
        if saved and (difference := env.difference_from(saved.spec.env, rewards_too=True)):
            raise InputError(f"env.id: {config.env.id} has changed since the run, in {difference}")
        require_room_for_networks(config, env)
        source = {} if saved else adopt_source(config, env)
        suite = Suite.for_run(config, env, factory.time_limit)
        spec = saved.spec if saved else _model_spec(config, env, suite)
        require_whole_state(spec, env.observations.examples(4))
        (model := Model(spec)).start_from(source)
        if saved:
            saved.require_fit(model)
        suite.try_rewards(step)
        row_bytes = bytes_per_row(env)
        shard_capacity = math.ceil(_capacity(config, row_bytes) / config.replay.shards)
        pace = _pace(config, row_bytes, shard_capacity)
        schedule = Schedule.for_run(config, pace.total_updates, model.features.has_tasks)
        if saved:  # else a longer run would warm up again
            schedule = replace(schedule, warmup_updates=saved.warmup_updates)
        return cls(config, factory, spec, suite, shard_capacity, pace, schedule, source, saved)

    @property
    def start(self) -> Progress:
        return self.saved.progress if self.saved else Progress()

    @property
    def shard_bytes(self) -> int:
        return self.shard_capacity * bytes_per_row(self.spec.env)

    def collector(self, index: int, after_steps: int = 0) -> Collector:
        """One that starts late plays other episodes than the one that it replaces."""
        purpose = f"collector after {after_steps}" if after_steps else "collector"
        rng, warmup = stream(self.config.seed, purpose, index), self.schedule.warmup_updates
        return Collector(self.config, self.spec, self.factory, index, warmup, rng)

    def shard(self, index: int) -> Replay:
        require_room_for_replay(self.shard_capacity, self.shard_bytes)
        rng, features = stream(self.config.seed, "replay", index), self.config.features
        needs_goals = features.is_learned and learned_kind(features).needs_goals
        horizon = 1 / max(1 - self.config.gamma, 1 / _LONGEST_GOAL_HORIZON)
        to_goal = horizon if needs_goals else None
        replay = Replay(self.spec.env, self.shard_capacity, rng, to_goal, self.config.trace_steps)
        if (saved := self.saved) and saved.shards == self.config.replay.shards:
            replay.load_state_dict(saved.part(shard_part(index)))
        elif saved:
            for old in range(saved.shards):
                replay.take_share(saved.part(shard_part(old)), index, self.config.replay.shards)
        return replay

    def learner(self, device: str) -> Learner:
        learner = Learner(self.config, self.spec, self.schedule, device, self.source)
        if self.saved:
            learner.model.load_weights(self.saved.weights)
            learner.load_state_dict(self.saved.part(LEARNER))
        return learner


def _model_spec(config: Config, env: EnvSpec, suite: Suite) -> ModelSpec:
    spec = ModelSpec.for_run(config, env)
    if not spec.method.trains_on_tests:
        return spec
    if suite.weights is None:
        raise InputError("baseline: test_task needs test tasks that weigh the cumulants")
    return replace(spec, training_tasks=unit(suite.weights).tolist())


def _capacity(config: Config, row_bytes: int) -> int:
    wanted = config.replay.capacity or min(_DEFAULT_CAPACITY, _DEFAULT_REPLAY_BYTES // row_bytes)
    # An episode takes one row more than its steps, so a run fills at most twice its steps.
    return max(min(wanted, 2 * config.total_steps * config.replay.shards), 2 * config.replay.shards)


def _affordable_call_steps(config: Config, shard_capacity: int) -> int:
    """A call on Ray costs milliseconds, so a long run makes longer ones, short of any deadline."""
    if not config.collectors.count or config.timeout_s:
        return 0
    between_agents = config.checkpoint.agent_every_steps or config.total_steps
    steps = min(config.total_steps, shard_capacity) // _FEWEST_LONG_CALLS
    return min(steps, between_agents // 2)  # a block can leave only one agent


def _pace(config: Config, row_bytes: int, shard_capacity: int) -> Pace:
    envs, batch_size = config.collectors.envs, config.learner.batch_size
    rows_per_message = _MESSAGE_BYTES // (2 * row_bytes)
    collectors = max(config.collectors.count, 1)
    call_steps = _affordable_call_steps(config, shard_capacity)
    rounds = max(call_steps // (collectors * envs), _STEPS_PER_ENV_IN_ROLLOUT)
    rounds = min(rounds, _MOST_STEPS_PER_ENV, max(rows_per_message // envs, 1))
    rollout_steps = min(envs * rounds, shard_capacity // 2)
    updates_per_step = config.replay.samples_per_insert / batch_size
    block_steps = max(rollout_steps, call_steps)
    block = min(
        block_steps * updates_per_step, rows_per_message / batch_size, MOST_UPDATES_IN_BLOCK
    )
    return Pace(
        total_steps=config.total_steps,
        total_updates=math.ceil(config.total_steps * updates_per_step),
        warmup_steps=min(_WARMUP_STEPS, config.total_steps // 10, shard_capacity),
        rollout_steps=rollout_steps,
        block_updates=max(int(block), 1),
        collectors=collectors,
    )
