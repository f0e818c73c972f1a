"""A checked run: all that follows from the config, worked out before anything starts."""

import math
from dataclasses import dataclass
from typing import Self

import psutil

from sfdist.agent.features import learned_kind
from sfdist.agent.learner import Learner
from sfdist.agent.model import Model, ModelSpec, require_whole_state
from sfdist.agent.schedule import Schedule
from sfdist.agent.transfer import adopt_source
from sfdist.collector import Collector
from sfdist.config.schema import Config
from sfdist.envs.factory import EnvFactory
from sfdist.errors import InputError
from sfdist.evaluation.suite import Suite
from sfdist.replay import Replay, bytes_per_row
from sfdist.seeding import stream
from sfdist.training.pacing import Pace
from sfdist.transitions import Weights

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30
_MESSAGE_BYTES = 2**24  # the most that a rollout or a block of batches should weigh
_STEPS_PER_ENV_IN_ROLLOUT = 16
_MOST_UPDATES_IN_BLOCK = 32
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

    @classmethod
    def check(cls, config: Config) -> Self:
        """Try each of the user's parts once, so that bad input is met before any training."""
        takes_scalar = config.features.is_learned or config.features.source is not None
        factory = EnvFactory(config.env, takes_scalar)
        env, step = factory.first_step()
        source = adopt_source(config, env)
        spec = ModelSpec.for_run(config, env)
        require_whole_state(spec, env.observations.examples(4))
        (model := Model(spec)).start_from(source)
        suite = Suite.for_run(config, env, factory.time_limit)
        suite.try_rewards(step)
        row_bytes = bytes_per_row(env)
        shard_capacity = math.ceil(_capacity(config, row_bytes) / config.replay.shards)
        pace = _pace(config, row_bytes, shard_capacity)
        schedule = Schedule.for_run(config, pace.total_updates, model.features.has_tasks)
        return cls(config, factory, spec, suite, shard_capacity, pace, schedule, source)

    def collector(self, index: int) -> Collector:
        return Collector(self.config, self.spec, self.factory, index, self.schedule.warmup_updates)

    def shard(self, index: int) -> Replay:
        needed = self.shard_capacity * bytes_per_row(self.spec.env)
        if needed > (memory := psutil.virtual_memory().total):
            raise InputError(
                f"replay.capacity: a shard of {self.shard_capacity:,} rows needs "
                f"{needed / 1e9:,.1f} GB, but its machine has {memory / 1e9:,.1f} GB"
            )
        rng, features = stream(self.config.seed, "replay", index), self.config.features
        needs_goals = features.is_learned and learned_kind(features).needs_goals
        horizon = 1 / max(1 - self.config.gamma, 1 / _LONGEST_GOAL_HORIZON)
        return Replay(self.spec.env, self.shard_capacity, rng, horizon if needs_goals else None)

    def learner(self, device: str) -> Learner:
        return Learner(self.config, self.spec, self.schedule, device, self.source)


def _capacity(config: Config, row_bytes: int) -> int:
    wanted = config.replay.capacity or min(_DEFAULT_CAPACITY, _DEFAULT_REPLAY_BYTES // row_bytes)
    # An episode takes one row more than its steps, so a run fills at most twice its steps.
    return max(min(wanted, 2 * config.total_steps * config.replay.shards), 2 * config.replay.shards)


def _pace(config: Config, row_bytes: int, shard_capacity: int) -> Pace:
    envs, batch_size = config.collectors.envs, config.learner.batch_size
    rows_per_message = _MESSAGE_BYTES // (2 * row_bytes)
    rounds = min(max(rows_per_message // envs, 1), _STEPS_PER_ENV_IN_ROLLOUT)
    rollout_steps = min(envs * rounds, shard_capacity // 2)
    updates_per_step = config.replay.samples_per_insert / batch_size
    block = min(
        rollout_steps * updates_per_step, rows_per_message / batch_size, _MOST_UPDATES_IN_BLOCK
    )
    return Pace(
        total_steps=config.total_steps,
        total_updates=math.ceil(config.total_steps * updates_per_step),
        warmup_steps=min(_WARMUP_STEPS, config.total_steps // 10, shard_capacity),
        rollout_steps=rollout_steps,
        block_updates=max(int(block), 1),
        collectors=max(config.collectors.count, 1),
    )
