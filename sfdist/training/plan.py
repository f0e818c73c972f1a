"""A checked run: all that follows from the config, worked out before anything starts."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from sfdist.agent.baselines import build_model
from sfdist.agent.features.phi import learned_kind
from sfdist.agent.model import ModelSpec
from sfdist.agent.policy import unit
from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError
from sfdist.base.seeding import stream
from sfdist.base.watchdog import clock
from sfdist.config.schema import Config
from sfdist.data.replay import Replay, bytes_per_row
from sfdist.data.tensors import to_tensors
from sfdist.data.transitions import EnvSpec, Transitions, Weights
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.suite import Suite
from sfdist.learning.learner import Learner
from sfdist.learning.objective import Schedule
from sfdist.training.collector import Collector
from sfdist.training.defaults import fill_in_defaults
from sfdist.training.inputs import Inputs
from sfdist.training.methods import Changes, Method, method_for
from sfdist.training.pacing import Pace, pace_for
from sfdist.training.resources import Footprint, require_memory
from sfdist.training.saved_run import Progress, SavedRun, shard_part

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30
_LONGEST_GOAL_HORIZON = 100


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
        source = {} if saved else adopt_source(config, env)
        fill_in_defaults(config, env)  # now that the kind of features is known
        if saved and changes:
            raise InputError("hyperparameters: a run that goes on keeps its own")
        method = method_for(config, env, saved.hyperparameters if saved else changes or {})
        (footprint := Footprint.of(config, env)).require_room_to_plan()
        suite = Suite.for_run(config, env, factory.time_limit)
        spec = method.with_region(saved.spec if saved else _model_spec(config, env, method, suite))
        _require_whole_state(spec, env.observations.examples(4))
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
        return cls(*parts, footprint, step_s, Inputs.of(config, saved.inputs if saved else None))

    @property
    def start(self) -> Progress:
        return self.saved.progress if self.saved else Progress()

    @property
    def trace_steps(self) -> int:
        return self.method.hyperparameters.psi.trace_steps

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
        rng, features = stream(self.config.seed, "replay", index), self.config.features
        needs_goals = features.is_learned and learned_kind(features).needs_goals
        horizon = 1 / max(1 - self.config.gamma, 1 / _LONGEST_GOAL_HORIZON)
        to_goal = horizon if needs_goals else None
        replay = Replay(self.spec.env, self.shard_capacity, rng, to_goal, self.trace_steps)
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


def _require_whole_state(spec: ModelSpec, obs: np.ndarray) -> None:
    """Only weights travel, so an encoder with other random state would differ in every actor."""
    trained, copy = build_model(spec, seed=1), build_model(spec, seed=2)
    copy.load_weights(trained.weights())
    with torch.no_grad():
        encoded = [model.psi.encoder(to_tensors(obs)) for model in (trained, copy)]
    if not torch.allclose(encoded[0], encoded[1], equal_nan=True):
        raise InputError(
            f"network.encoder: two copies of {spec.network.encoder} with the same state_dict give "
            "different outputs. Keep random tensors with register_buffer, and add noise only in "
            "training mode"
        )
    cumulants = np.zeros((len(obs), spec.env.num_cumulants), np.float32)
    steps = Transitions.of_steps(obs, spec.env.actions.zeros(len(obs)), obs[::-1], cumulants)
    if not np.allclose(trained.phi(steps), copy.phi(steps), equal_nan=True):
        raise InputError(
            f"features.kind: two copies of {spec.features.kind} with the same state_dict give "
            "different features. Keep random tensors with register_buffer"
        )


def _capacity(config: Config, row_bytes: int) -> int:
    wanted = config.replay.capacity or min(_DEFAULT_CAPACITY, _DEFAULT_REPLAY_BYTES // row_bytes)
    # An episode takes one row more than its steps, so a run fills at most twice its steps.
    return max(min(wanted, 2 * config.total_steps * config.replay.shards), 2 * config.replay.shards)


def adopt_source(config: Config, env: EnvSpec) -> Weights:
    """The weights of `features.source`. Its kind, size and arguments are put into the config."""
    features, source = config.features, config.features.source
    if source is None:
        return {}
    try:
        spec, snapshot = read_agent(source.expanduser())
    except InputError as error:
        raise InputError(f"features.source: {error}") from None
    if not spec.features.is_learned:
        raise InputError(f"features.source: {source} has given features, so it learned none")
    if difference := env.difference_from(spec.env, rewards_too=False):
        raise InputError(
            f"features.source: {config.env.id} differs from the environment of {source} "
            f"in {difference}"
        )
    asked = {f"network.{key}": value for key, value in config.network}
    asked |= {"features.kind": features.kind} if features.is_learned else {}
    asked |= {"features.dim": features.dim} if features.dim else {}
    for key, value in asked.items():
        section, name = key.split(".")
        if value != (theirs := getattr(getattr(spec, section), name)):
            raise InputError(f"{key}: must be {theirs}, as in features.source, not {value}")
    config.features = features.model_copy(
        update={
            "kind": spec.features.kind,
            "dim": spec.features.dim,
            "kwargs": spec.features.kwargs | features.kwargs,
            "source": source.expanduser().resolve(),
        }
    )
    prefix = "features."
    return {k.removeprefix(prefix): v for k, v in snapshot.weights.items() if k.startswith(prefix)}
