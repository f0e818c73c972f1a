"""Episodes of an explorer that learns as it plays, with no agent beside it."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from sfdist.agent.model import ModelSpec, build_model
from sfdist.base.seeding import draw_seed, seeded_globals, stream
from sfdist.config.changes import changed
from sfdist.config.schema import Config, FeaturesConfig, NetworkConfig
from sfdist.data.replay import Replay, bytes_per_row
from sfdist.data.sampling import Windows
from sfdist.data.transitions import EnvSpec, Rollout, Transitions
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
) -> Generator[Transitions, None, None]:
    """Each episode as it ends, and at last those that the steps have run out in."""
    begun = defaultdict[int, list[Transitions]](list)
    for rollout in _rollouts(config, factory, env, steps):
        rows, is_new_env = rollout.transitions, np.diff(rollout.env_id, prepend=-1) != 0
        cuts = [*np.flatnonzero(rollout.is_first | is_new_env), len(rows)]
        for first, stop in itertools.pairwise(cuts):
            begun[env_id := int(rollout.env_id[first])].append(rows[first:stop])
            if rows.terminated[stop - 1] or rows.truncated[stop - 1]:
                yield Transitions.concatenate(begun.pop(env_id))
    for parts in begun.values():
        (episode := Transitions.concatenate(parts)).truncated[-1] = True
        yield episode


def _rollouts(config: Config, factory: EnvFactory, env: EnvSpec, steps: int) -> Iterator[Rollout]:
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
