"""Rollouts of an explorer that learns as it plays, with no agent beside it."""

from collections.abc import Generator
from contextlib import closing

from sfdist.agent.model import ModelSpec, build_model
from sfdist.base.seeding import draw_seed, seeded_globals, stream
from sfdist.config.changes import changed
from sfdist.config.schema import Config, FeaturesConfig, NetworkConfig
from sfdist.data.replay import Replay, bytes_per_row
from sfdist.data.sampling import Windows
from sfdist.data.transitions import EnvSpec, Rollout
from sfdist.envs.factory import EnvFactory
from sfdist.learning.learner import Learner
from sfdist.learning.method import Run
from sfdist.learning.replicas import Replicas
from sfdist.learning.schedules import Schedule
from sfdist.methods.rnd import rnd_for
from sfdist.training.collector import build_collector

_UPDATES_IN_BLOCK, _BATCH_SIZE = 16, 256
_MOST_REPLAY_BYTES = 2**30


def explore(
    config: Config, factory: EnvFactory, env: EnvSpec, steps: int
) -> Generator[Rollout, None, None]:
    kind, rng = rnd_for(env), stream(config.seed, "explore")
    samples = _BATCH_SIZE / kind.steps_per_update
    pace = {"learner.batch_size": _BATCH_SIZE, "replay.samples_per_insert": samples}
    config = changed(config, pace | {"network.memory": "none"})
    model = build_model(_spec(config, env), draw_seed(rng))
    with seeded_globals(draw_seed(rng)):
        method = kind(model, Run(config, Schedule(steps // kind.steps_per_update + 1)))
    block_steps = kind.steps_per_update * _UPDATES_IN_BLOCK
    capacity = max(min(2 * steps, _MOST_REPLAY_BYTES // bytes_per_row(env)), 2 * block_steps)
    replay = Replay(env, capacity, Windows())
    learner = Learner({"main": method}, replay, "cpu", Replicas())
    with closing(build_collector(method, factory, 0, rng)) as collector:
        for start in range(0, steps, block_steps):
            rollout, _ = collector.collect(min(block_steps, steps - start))
            replay.add(rollout)
            learner.train(_UPDATES_IN_BLOCK)
            collector.weights_version = learner.updates  # it plays the learner's own model
            yield rollout


def _spec(config: Config, env: EnvSpec) -> ModelSpec:
    """A collector needs a model, of which only the explorer is used."""
    network = NetworkConfig(**config.network.model_dump(include={"encoder", "encoder_kwargs"}))
    features = FeaturesConfig(kind="random", dim=1)
    return ModelSpec(env, network, features, config.gamma, "task", [[1.0]], explore="rnd")
