"""A checked run: all that follows from the config, worked out before anything starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from sfdist.agent.features.phi import is_reward_free, learned_kind
from sfdist.agent.model import Model, ModelSpec, build_model
from sfdist.agent.policy import unit
from sfdist.agent.saved import STEPS
from sfdist.base.errors import InputError
from sfdist.base.seeding import draw_seed, seeded_globals, stream
from sfdist.config.schema import Config
from sfdist.data.feed import Sampler
from sfdist.data.replay import Replay, bytes_per_row
from sfdist.data.sampling import Windows
from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.stored import StoredReplay, stored_bytes
from sfdist.data.steps import Steps
from sfdist.data.transitions import EnvSpec, Transitions, Weights
from sfdist.envs.factory import EnvFactory
from sfdist.envs.inspection import inspect_or_refuse
from sfdist.evaluation.evaluator import Evaluator
from sfdist.evaluation.held_out import HeldOutJudge
from sfdist.evaluation.judge import Judge
from sfdist.evaluation.player import SuitePlayer
from sfdist.evaluation.suite import Suite
from sfdist.learning.graphs import CudaRecorder
from sfdist.learning.learner import Learner
from sfdist.learning.method import Run
from sfdist.learning.replicas import Replicas
from sfdist.learning.schedules import Schedule
from sfdist.methods.choice import (
    build_method,
    build_methods,
    method_class,
    windows_for,
    with_region,
)
from sfdist.training import checks, offline, refining
from sfdist.training.collector import Collector, build_collector
from sfdist.training.fingerprint import fingerprint_and_change
from sfdist.training.inputs import Inputs
from sfdist.training.labelled import FreshlyLabelled, collect_labelled
from sfdist.training.origin import Origin
from sfdist.training.pacing import Pace, RolloutSizes, data_pace, pace_for
from sfdist.training.probe import Probe, World
from sfdist.training.resolution import Resolved
from sfdist.training.resources import Footprint, require_memory
from sfdist.training.saved_replay import ReplayWriter
from sfdist.training.saved_run import Progress, SavedRun, shard_part

_HELD_OUT_ROWS = 4096
_LANDMARKS = 512  # routes need psi for every pair of them
_SUPPORT_MODES = 3
_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30


@dataclass(frozen=True)
class Plan:
    config: Config  # resolved, and frozen
    spec: ModelSpec
    world: World | None  # None on a data set with no `env.id`
    data: Dataset | None
    shard_capacity: int
    shard_bytes: int
    pace: Pace
    schedule: Schedule
    windows: Windows
    source: Weights  # the features of `features.source`
    saved: SavedRun | None  # what the run goes on from
    origin: Origin | None  # what it starts from, if it has nothing to go on from
    inherited: Weights  # the agent that a run with `start_from` has now
    footprint: Footprint
    inputs: Inputs
    left_out: list[str]  # the parts of an observation that cannot be encoded
    warnings: list[str]  # on the data and the environment
    relabels: bool  # whether w is inferred from fresh steps, as the data's rewards are others
    labelled: Transitions | None  # for every evaluation, if they are known beforehand
    kept_steps: Transitions | None  # of a reward-free agent that is refined

    @classmethod
    def check(cls, config: Config, saved: SavedRun | None = None) -> Self:
        """Try each of the user's parts once, so that bad input is met before any training."""
        offline.require_fitting_keys(config)
        origin = Origin.read(config.start_from) if config.start_from and not saved else None
        earlier_run = saved or origin
        probe = Probe.of(config, earlier_run.spec.env if earlier_run else None)
        resolved, data = Resolved.of(config, probe, saved, origin), probe.data
        config, env = resolved.config, resolved.env
        checks.require_reward_free(config)
        checks.require_fitting_memory(config, env)
        if config.learner.count > config.learner.batch_size:
            raise InputError("learner.count: may not exceed learner.batch_size, which they divide")
        world = probe.world(config)
        suite = world.suite if world else None
        labelled = offline.labelled_by_physics(config, data, world) if data and world else None
        if data and labelled is None:
            offline.require_rewards(config, data, suite)
        warnings, pays_otherwise = list[str](), labelled is not None
        if data and world:
            warnings = offline.mismatches(data, world.factory, may_refuse=not saved)
            if not pays_otherwise and (warning := offline.other_rewards(config, data, world)):
                warnings, pays_otherwise = [*warnings, warning], True

        origin = origin and origin.compared(config, data, world)
        if saved:
            spec = replace(saved.spec, settings=resolved.settings)
        else:
            spec = _spec(resolved, suite, data, origin)
        kept_steps = Transitions(**saved.part(STEPS)) if saved and spec.reward_units else None
        if origin and refining.is_refinement(config):
            if data:
                refining.require_stored_rewards(config, data, pays_otherwise)
            kept_steps = refining.first_steps(spec, config, origin, data, world)
            spec = refining.refined(spec, config, origin, kept_steps)
        (footprint := Footprint.of(spec)).require_room_to_plan()
        spec = with_region(spec, config)
        checks.require_whole_state(spec, env.observations.examples(4))
        (model := build_model(spec)).take_features(resolved.source)
        inherited = origin.weights_for(model) if origin else {}
        if saved:
            saved.require_fit(model)
            inherited = saved.weights if config.start_from else {}

        shard_capacity, shard_bytes, pace = _sizes_and_pace(config, env, data)
        schedule = Schedule.for_run(config, pace.total_updates, model.features.has_tasks)
        if saved:  # else a longer run would warm up again
            schedule = replace(schedule, warmup_updates=saved.warmup_updates)
        with seeded_globals(0):
            windows = windows_for(build_methods(model, Run(config, schedule)))
        if data:
            offline.require_episodes(config, data, windows)
        fingerprint, changed_at = None, saved.inputs.changed_at if saved else None
        if world:
            earlier = saved.inputs.fingerprint if saved else None
            fingerprint, changes = fingerprint_and_change(world.factory, earlier)
            warnings += changes
            if saved and changes:
                changed_at = saved.progress.clock
        return cls(
            config=config,
            spec=spec,
            world=world,
            data=data,
            shard_capacity=shard_capacity,
            shard_bytes=shard_bytes,
            pace=pace,
            schedule=schedule,
            windows=windows,
            source=resolved.source,
            saved=saved,
            origin=origin,
            inherited=inherited,
            footprint=footprint,
            inputs=Inputs.of(
                config, saved.inputs if saved else None, data, fingerprint, changed_at
            ),
            left_out=probe.env.observations.left_out,
            warnings=warnings,
            relabels=pays_otherwise and is_reward_free(config.features),
            labelled=labelled if pays_otherwise else kept_steps,
            kept_steps=kept_steps,
        )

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
        """That an evaluation takes from the replay."""
        return self.suite.labelled_steps if self.world and not self.relabels else 0

    def block_windows(self, updates: int) -> int:
        """The most that a learner samples in a block."""
        return (updates + 1) * self.windows.count_in(self.config.learner.batch_size)

    def paced_for(self, device: str) -> Self:
        """Once the learner's device is known."""
        *_, pace = _sizes_and_pace(self.config, self.spec.env, self.data, device)
        return replace(self, pace=pace)

    def require_room_for(self, shards: int) -> None:
        key, rows = "data.path" if self.data else "replay.capacity", shards * self.shard_capacity
        require_memory(shards * self.shard_bytes, f"{key}: a replay of {rows:,} rows needs")

    def inspect(self, may_refuse: bool) -> list[str]:
        """Notes on the environment."""
        return inspect_or_refuse(self.factory, may_refuse) if self.world else []

    def collector(self, index: int, after_steps: int = 0) -> Collector:
        """One that starts late plays other episodes than the one that it replaces."""
        purpose = f"collector after {after_steps}" if after_steps else "collector"
        with seeded_globals(0):
            method = build_method(self._model(), Run(self.config, self.schedule))
        return build_collector(
            method, self.factory, index, stream(self.config.seed, purpose, index)
        )

    def shard(self, index: int, device: str = "cpu") -> Steps:
        return self.shard_writer(index, device).replay

    def shard_writer(self, index: int, device: str = "cpu") -> ReplayWriter:
        if device == "cpu":
            self.require_room_for(shards=1)
        if self.data:
            steps = offline.shard(self.config, self.data, index)
            stored = StoredReplay(steps, self.windows, device, self._task_draws(index))
            return ReplayWriter(stored, shard_part(index))
        replay = Replay(self.spec.env, self.shard_capacity, self.windows, device)
        if (saved := self.saved) and saved.shards == self.config.replay.shards:
            replay.load_state_dict(state := saved.shard(index))
            if replay.keeps_places(state):
                return ReplayWriter(replay, shard_part(index), state)
        elif saved:
            for old in range(saved.shards):
                replay.take_share(saved.shard(old), index, self.config.replay.shards)
        elif self.origin:
            has_other_tasks = self.config.tasks != self.origin.config.tasks
            draw = self._task_draws(index) if has_other_tasks else None
            for state in self.origin.shards():
                if draw:
                    state["rows"]["task"] = draw(len(state["rows"]))
                replay.take_share(state, index, self.config.replay.shards)
        return ReplayWriter(replay, shard_part(index))

    def learner(
        self, sampler: Sampler, device: str = "cpu", replicas: Replicas | None = None
    ) -> Learner:
        self.footprint.require_room_to_train(self.config.learner.batch_size, device)
        rng = stream(self.config.seed, "learner")
        model = self._model(draw_seed(rng))
        with seeded_globals(draw_seed(rng)):
            methods = build_methods(model, Run(self.config, self.schedule))
        learner = Learner(methods, sampler, device, replicas or Replicas())
        if self.saved:
            self.saved.restore(learner)
        elif self.origin:
            self.origin.hand_over(learner)
        if self.kept_steps is not None:
            learner.recent.keep(self.kept_steps)
        if device == "cuda":
            learner.capture_with(CudaRecorder())
        return learner

    @property
    def rollout_sizes(self) -> RolloutSizes:
        return RolloutSizes.of(self.config, bytes_per_row(self.spec.env), self.shard_capacity)

    def player(self) -> SuitePlayer:
        from sfdist.rllib.evaluator import RLlibPlayer  # RLlib takes seconds to import

        return RLlibPlayer(self.spec, self.factory, self.suite)

    def judge(self) -> Judge:
        if self.world or not self.data:
            judge = Evaluator(self.player(), self.suite.for_choosing(self.config))
            if (labelled := self.labelled) is not None:
                return FreshlyLabelled(judge, lambda _: labelled)
            collect = partial(collect_labelled, self.config, self.spec, self.factory)
            collect = partial(collect, count=self.suite.labelled_steps)
            return FreshlyLabelled(judge, collect) if self.relabels else judge
        replay = StoredReplay(offline.held_out(self.config, self.data), self.windows)
        size = self.config.learner.batch_size
        with seeded_globals(0):
            batches = [replay.sample(size) for _ in range(math.ceil(_HELD_OUT_ROWS / size))]
        return HeldOutJudge(self.spec, batches)

    def _model(self, seed: int = 0) -> Model:
        (model := build_model(self.spec, seed)).take_features(self.source)
        if self.inherited:
            model.load_weights(self.inherited)
        return model

    def _task_draws(self, shard: int) -> Callable[[int], np.ndarray] | None:
        """For steps that were not played under this run's tasks."""
        if not (model := build_model(self.spec)).features.has_tasks:
            return None
        tasks = method_class(self.spec.method).played_tasks(self.config, model)
        return partial(tasks.sample, stream(self.config.seed, "replay", shard))

    @property
    def _world(self) -> World:
        if self.world is None:
            raise InputError("env.id: is needed to play episodes, but is not set")
        return self.world


def _spec(
    resolved: Resolved, suite: Suite | None, data: Dataset | None, origin: Origin | None
) -> ModelSpec:
    config, env, method = resolved.config, resolved.env, method_class(resolved.method)
    features = config.features
    if features.is_learned:
        dim = features.dim or learned_kind(features).default_dim or env.num_cumulants
        features = features.model_copy(update={"dim": dim})
    spec = ModelSpec(
        env,
        config.network,
        features,
        config.gamma,
        config.gpi.candidates,
        training_tasks=[[1.0] * (features.dim or env.num_cumulants)],  # until they are drawn
        baseline=config.baseline,
        support=config.data.support if config.data.path else 0,
        landmarks=_LANDMARKS if is_reward_free(features) else 0,
        plans=is_reward_free(features),
        least_chance=offline.least_chance(config, data) if data else 1,
        support_modes=_SUPPORT_MODES,
        psi_gamma=config.learner.psi_gamma,
        method=resolved.method,
        settings=resolved.settings,
        explore="epsilon" if config.data.path else config.collectors.explore,
    )
    spec = origin.with_its_networks(spec) if origin else spec
    Footprint.of(spec).require_room_to_plan()
    tasks = method.training_tasks(config, build_model(spec), suite.weights if suite else None)
    return replace(spec, training_tasks=unit(tasks).tolist())


def _sizes_and_pace(
    config: Config, env: EnvSpec, data: Dataset | None, device: str = "cpu"
) -> tuple[int, int, Pace]:
    """The rows and the bytes of the largest shard, and the pace."""
    row_bytes = bytes_per_row(env)
    if data:
        shards = (offline.shard(config, data, index) for index in range(config.replay.shards))
        size, rows = max((stored_bytes(each), each.steps) for each in shards)
        return rows, size, data_pace(config, row_bytes, device)
    rows = math.ceil(_capacity(config, row_bytes) / config.replay.shards)
    return rows, rows * row_bytes, pace_for(config, row_bytes, rows, device)


def _capacity(config: Config, row_bytes: int) -> int:
    wanted = config.replay.capacity or min(_DEFAULT_CAPACITY, _DEFAULT_REPLAY_BYTES // row_bytes)
    if config.start_from:  # it may hold that run's steps too
        return wanted
    # An episode takes one row more than its steps, so a run fills at most twice its steps.
    return max(min(wanted, 2 * config.total_steps * config.replay.shards), 2 * config.replay.shards)
