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
from sfdist.config.schema import Config
from sfdist.data.replay import Replay, bytes_per_row
from sfdist.data.sets.dataset import Dataset
from sfdist.data.transitions import EnvSpec, Weights
from sfdist.envs.factory import EnvFactory
from sfdist.envs.inspection import inspect_or_refuse
from sfdist.evaluation.held_out import HeldOutJudge
from sfdist.evaluation.judge import Judge
from sfdist.evaluation.suite import Suite
from sfdist.learning.learner import Learner
from sfdist.learning.objective import Schedule
from sfdist.learning.replicas import Replicas
from sfdist.training import offline
from sfdist.training.checks import require_fitting_memory, require_whole_state
from sfdist.training.collector import Collector
from sfdist.training.defaults import fill_in_defaults
from sfdist.training.hyperparameters import Changes
from sfdist.training.inputs import Inputs
from sfdist.training.methods import Method, method_for
from sfdist.training.pacing import Pace, data_pace, pace_for
from sfdist.training.probe import Probe, World
from sfdist.training.resources import Footprint, require_memory
from sfdist.training.saved_replay import ReplayWriter
from sfdist.training.saved_run import Progress, SavedRun, shard_part
from sfdist.training.source import adopt_source

_HELD_OUT_ROWS = 4096
_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30


@dataclass(frozen=True)
class Plan:
    config: Config
    method: Method
    spec: ModelSpec
    world: World | None  # None on a data set with no `env.id`
    data: Dataset | None
    shard_capacity: int
    pace: Pace
    schedule: Schedule
    source: Weights  # the features of `features.source`
    saved: SavedRun | None  # what the run goes on from
    footprint: Footprint
    inputs: Inputs
    left_out: list[str]  # the parts of an observation that cannot be encoded

    @classmethod
    def check(
        cls, config: Config, saved: SavedRun | None = None, changes: Changes | None = None
    ) -> Self:
        """Try each of the user's parts once, so that bad input is met before any training."""
        offline.require_fitting_keys(config)
        probe = Probe.of(config)
        env, data, left_out = probe.env, probe.data, probe.env.observations.left_out
        if saved and (difference := env.difference_from(saved.spec.env, rewards_too=True)):
            raise InputError(f"env.id: {config.env.id} has changed since the run, in {difference}")
        if saved:  # an older run's settings lack it, and a newer default must not change the run
            config.learner = config.learner.model_copy(update={"psi_gamma": saved.spec.psi_gamma})
        env, source = (env.encoded_as(saved.spec.env), {}) if saved else adopt_source(config, env)
        fill_in_defaults(config, env)  # now that the kind of features is known
        require_fitting_memory(config, env)
        if config.learner.count > config.learner.batch_size:
            raise InputError("learner.count: may not exceed learner.batch_size, which they divide")
        if saved and changes:
            raise InputError("hyperparameters: a run that goes on keeps its own")
        method = method_for(config, env, saved.hyperparameters if saved else changes or {})
        (footprint := Footprint.of(config, env)).require_room_to_plan()
        world = probe.world(config)
        suite = world.suite if world else None
        if data:
            offline.require_episodes(config, data)
            offline.require_rewards(config, data, suite)
        spec = method.with_region(saved.spec if saved else _model_spec(config, env, method, suite))
        require_whole_state(spec, env.observations.examples(4))
        (model := build_model(spec)).start_from(source)
        if saved:
            saved.require_fit(model)
        shard_capacity, pace = _capacity_and_pace(config, env, data)
        schedule = Schedule.for_run(config, pace.total_updates, model.features.has_tasks)
        if saved:  # else a longer run would warm up again
            schedule = replace(schedule, warmup_updates=saved.warmup_updates)
        parts = config, method, spec, world, data, shard_capacity, pace, schedule, source, saved
        inputs = Inputs.of(config, saved.inputs if saved else None, data)
        return cls(*parts, footprint, inputs, left_out)

    @property
    def start(self) -> Progress:
        return self.saved.progress if self.saved else Progress()

    @property
    def factory(self) -> EnvFactory:
        return self._world.factory

    @property
    def suite(self) -> Suite:
        return self._world.suite

    @property
    def step_s(self) -> float:
        return self.world.step_s if self.world else 0

    @property
    def labelled_steps(self) -> int:
        return self.suite.labelled_steps if self.world else 0

    @property
    def shard_bytes(self) -> int:
        return self.shard_capacity * bytes_per_row(self.spec.env)

    def require_room_for(self, shards: int) -> None:
        key, rows = "data.path" if self.data else "replay.capacity", shards * self.shard_capacity
        require_memory(shards * self.shard_bytes, f"{key}: a replay of {rows:,} rows needs")

    def inspect(self, may_refuse: bool) -> list[str]:
        """Notes on the environment."""
        return inspect_or_refuse(self.factory, may_refuse) if self.world else []

    def collector(self, index: int, after_steps: int = 0) -> Collector:
        """One that starts late plays other episodes than the one that it replaces."""
        purpose = f"collector after {after_steps}" if after_steps else "collector"
        rng, warmup = stream(self.config.seed, purpose, index), self.schedule.warmup_updates
        return self.method.build_collector(self.spec, self.factory, index, warmup, rng)

    def shard(self, index: int) -> Replay:
        return self.shard_writer(index).replay

    def shard_writer(self, index: int) -> ReplayWriter:
        self.require_room_for(shards=1)
        rng, sampler = stream(self.config.seed, "replay", index), self.method.sampler()
        if self.data:
            model, ranges = build_model(self.spec), offline.split(self.config, self.data)[0][index]
            tasks = self.method.task_sampler(model) if model.features.has_tasks else None
            replay: Replay = offline.StoredReplay(self.data, ranges, rng, sampler, tasks)
        else:
            replay = Replay(self.spec.env, self.shard_capacity, rng, sampler)
        if (saved := self.saved) and saved.shards == self.config.replay.shards:
            replay.load_state_dict(state := saved.shard(index))
            if not self.data and replay.keeps_places(state):
                return ReplayWriter(replay, shard_part(index), state)
        elif saved and self.data:
            replay.rng = stream(self.config.seed, f"replay after {self.start.updates}", index)
        elif saved:
            for old in range(saved.shards):
                replay.take_share(saved.shard(old), index, self.config.replay.shards)
        return ReplayWriter(replay, shard_part(index))

    def learner(self, device: str, replicas: Replicas | None = None) -> Learner:
        self.footprint.require_room_to_train(device)
        parts = self.spec, self.schedule, device, self.source, replicas or Replicas()
        learner = self.method.build_learner(*parts)
        if self.saved:
            self.saved.restore(learner)
        return learner

    def judge(self) -> Judge:
        if self.world or not self.data:
            from sfdist.rllib.evaluator import RLlibEvaluator  # RLlib takes seconds to import

            return RLlibEvaluator(self.spec, self.factory, self.suite)
        ranges, sampler = offline.split(self.config, self.data)[1], self.method.sampler()
        replay = offline.StoredReplay(self.data, ranges, stream(0, "held out"), sampler)
        size = self.config.learner.batch_size
        batches = [replay.sample(size) for _ in range(math.ceil(_HELD_OUT_ROWS / size))]
        return HeldOutJudge(self.spec, batches)

    @property
    def _world(self) -> World:
        if self.world is None:
            raise InputError("env.id: is needed to play episodes, but is not set")
        return self.world


def _model_spec(config: Config, env: EnvSpec, method: Method, suite: Suite | None) -> ModelSpec:
    features = config.features
    if features.is_learned:
        dim = features.dim or learned_kind(features).default_dim or env.num_cumulants
        features = features.model_copy(update={"dim": dim})
    spec = ModelSpec(env, config.network, features, config.gamma, config.gpi.candidates, [])
    tasks = unit(method.training_tasks(build_model(spec), suite)).tolist()
    support = config.data.support if config.data.path else 0
    spec = replace(spec, support=support, landmarks=method.landmarks, waves=method.waves)
    spec = replace(spec, psi_gamma=config.learner.psi_gamma)
    return replace(spec, training_tasks=tasks, baseline=config.baseline)


def _capacity_and_pace(config: Config, env: EnvSpec, data: Dataset | None) -> tuple[int, Pace]:
    """The capacity is that of the largest shard."""
    row_bytes = bytes_per_row(env)
    if data:
        shards = offline.split(config, data)[0]
        return max(map(offline.rows_for, shards)), data_pace(config, row_bytes)
    rows = math.ceil(_capacity(config, row_bytes) / config.replay.shards)
    return rows, pace_for(config, row_bytes, rows)


def _capacity(config: Config, row_bytes: int) -> int:
    wanted = config.replay.capacity or min(_DEFAULT_CAPACITY, _DEFAULT_REPLAY_BYTES // row_bytes)
    # An episode takes one row more than its steps, so a run fills at most twice its steps.
    return max(min(wanted, 2 * config.total_steps * config.replay.shards), 2 * config.replay.shards)
