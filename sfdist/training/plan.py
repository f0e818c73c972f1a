"""A checked run: all that follows from the config, worked out before anything starts."""

import math
from dataclasses import dataclass, replace
from typing import Self

from sfdist.agent.baselines import build_model
from sfdist.agent.features.phi import learned_kind
from sfdist.agent.model import ModelSpec
from sfdist.agent.policy import unit
from sfdist.base.errors import InputError
from sfdist.base.seeding import stream
from sfdist.base.watchdog import clock
from sfdist.config.schema import Config
from sfdist.data.replay import Replay, bytes_per_row
from sfdist.data.transitions import EnvSpec, Weights
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.suite import Suite
from sfdist.learning.learner import Learner
from sfdist.learning.objective import Schedule
from sfdist.training.checks import require_fitting_memory, require_whole_state
from sfdist.training.collector import Collector
from sfdist.training.defaults import fill_in_defaults
from sfdist.training.inputs import Inputs
from sfdist.training.methods import Changes, Method, method_for
from sfdist.training.pacing import Pace, pace_for
from sfdist.training.resources import Footprint, require_memory
from sfdist.training.saved_run import Progress, SavedRun, shard_part
from sfdist.training.source import adopt_source

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30


@dataclass(frozen=True)
class Plan:
    config: Config
    method: Method
    factory: EnvFactory
    spec: ModelSpec
    suite: Suite
    shard_capacity: int
    pace: Pace
    schedule: Schedule
    source: Weights  # the features of `features.source`
    saved: SavedRun | None  # what the run goes on from
    footprint: Footprint
    step_s: float  # how long the environment's first step took
    inputs: Inputs
    left_out: list[str]  # the parts of an observation that cannot be encoded

    @classmethod
    def check(
        cls, config: Config, saved: SavedRun | None = None, changes: Changes | None = None
    ) -> Self:
        """Try each of the user's parts once, so that bad input is met before any training."""
        takes_scalar = config.features.is_learned or config.features.source is not None
        factory = EnvFactory(config.env, takes_scalar)
        clock.slowest_step_s = 0
        env, step = factory.first_step()
        step_s = clock.slowest_step_s
        if saved and (difference := env.difference_from(saved.spec.env, rewards_too=True)):
            raise InputError(f"env.id: {config.env.id} has changed since the run, in {difference}")
        fill_in_defaults(config, env)  # the network, which a source must share
        left_out = env.observations.left_out
        env, source = (env.encoded_as(saved.spec.env), {}) if saved else adopt_source(config, env)
        fill_in_defaults(config, env)  # now that the kind of features is known
        require_fitting_memory(config, env)
        if saved and changes:
            raise InputError("hyperparameters: a run that goes on keeps its own")
        method = method_for(config, env, saved.hyperparameters if saved else changes or {})
        (footprint := Footprint.of(config, env)).require_room_to_plan()
        suite = Suite.for_run(config, env, factory.time_limit)
        spec = method.with_region(saved.spec if saved else _model_spec(config, env, method, suite))
        require_whole_state(spec, env.observations.examples(4))
        (model := build_model(spec)).start_from(source)
        if saved:
            saved.require_fit(model)
        suite.try_rewards(step)
        row_bytes = bytes_per_row(env)
        shard_capacity = math.ceil(_capacity(config, row_bytes) / config.replay.shards)
        pace = pace_for(config, row_bytes, shard_capacity)
        schedule = Schedule.for_run(config, pace.total_updates, model.features.has_tasks)
        if saved:  # else a longer run would warm up again
            schedule = replace(schedule, warmup_updates=saved.warmup_updates)
        parts = config, method, factory, spec, suite, shard_capacity, pace, schedule, source, saved
        inputs = Inputs.of(config, saved.inputs if saved else None)
        return cls(*parts, footprint, step_s, inputs, left_out)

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
        return self.method.build_collector(self.spec, self.factory, index, warmup, rng)

    def shard(self, index: int) -> Replay:
        rows = self.shard_capacity
        require_memory(self.shard_bytes, f"replay.capacity: a shard of {rows:,} rows needs")
        rng = stream(self.config.seed, "replay", index)
        replay = Replay(self.spec.env, self.shard_capacity, rng, self.method.sampler())
        if (saved := self.saved) and saved.shards == self.config.replay.shards:
            replay.load_state_dict(saved.part(shard_part(index)))
        elif saved:
            for old in range(saved.shards):
                replay.take_share(saved.part(shard_part(old)), index, self.config.replay.shards)
        return replay

    def learner(self, device: str) -> Learner:
        self.footprint.require_room_to_train(device)
        learner = self.method.build_learner(self.spec, self.schedule, device, self.source)
        if self.saved:
            self.saved.restore(learner)
        return learner


def _model_spec(config: Config, env: EnvSpec, method: Method, suite: Suite) -> ModelSpec:
    features = config.features
    if features.is_learned:
        dim = features.dim or learned_kind(features).default_dim or env.num_cumulants
        features = features.model_copy(update={"dim": dim})
    spec = ModelSpec(env, config.network, features, config.gamma, config.gpi.candidates, [])
    tasks = unit(method.training_tasks(build_model(spec), suite)).tolist()
    return replace(spec, training_tasks=tasks, baseline=config.baseline)


def _capacity(config: Config, row_bytes: int) -> int:
    wanted = config.replay.capacity or min(_DEFAULT_CAPACITY, _DEFAULT_REPLAY_BYTES // row_bytes)
    # An episode takes one row more than its steps, so a run fills at most twice its steps.
    return max(min(wanted, 2 * config.total_steps * config.replay.shards), 2 * config.replay.shards)
