"""Steps with their cumulants, from which a trained agent's tasks are inferred."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sfdist.agent.inference import checked_steps
from sfdist.agent.model import ModelSpec, build_model
from sfdist.agent.saved import Snapshot
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.base.seeding import repeatable_torch, stream
from sfdist.config.schema import Config
from sfdist.data.sets.exorl import ExorlReader
from sfdist.data.sets.formats import reader_for
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.judge import Findings, Judge
from sfdist.learning.method import Run
from sfdist.learning.schedules import Schedule
from sfdist.methods.choice import build_method
from sfdist.training.collector import build_collector

_STEPS_PER_KEPT = 10  # neighbouring steps are too alike to cover an environment


class FreshlyLabelled(Judge):
    """Infers each w from other steps than the replay's, which lack the environment's rewards."""

    def __init__(self, judge: Judge, collect: Callable[[Snapshot], Transitions]) -> None:
        self._judge, self._collect = judge, collect

    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> Findings:
        return self._judge.evaluate(snapshot, final, self._collect(snapshot))

    def close(self) -> None:
        self._judge.close()


def relabelled(path: Location, env: EnvSpec, factory: EnvFactory, count: int) -> Transitions | None:
    """Steps of ExORL's, with what the environment pays in the stored states of its simulator."""
    if not (isinstance(reader := reader_for(path), ExorlReader) and reader.has_physics):
        return None
    obs, action, next_obs, physics = zip(*reader.steps_with_physics(count), strict=True)
    with contextlib.closing(factory.make()) as made:
        rewards_at = made.gym_env.get_wrapper_attr("rewards_at")
        try:
            paid = np.array(list(map(rewards_at, physics, action)), np.float32)
        except ValueError as error:
            raise InputError(f"data.path: its physics is not of {factory.id}: {error}") from None
    steps = replace(checked_steps(env, obs, action, next_obs), cumulants=paid)
    return steps[stream(0, "relabelled").permutation(len(steps))]


def collect_labelled(
    config: Config, spec: ModelSpec, factory: EnvFactory, snapshot: Snapshot, count: int
) -> Transitions:
    """Fresh steps to infer a `w` from, played as a collector would play them."""
    rng, kept = stream(config.seed, "labelled"), []
    method = build_method(build_model(spec), Run(config, Schedule(total_updates=1)))
    method.model.load_weights(snapshot.weights)  # they may choose the collector's first tasks
    collector = build_collector(method, factory, index=0, rng=rng)
    collector.weights_version = 1
    with repeatable_torch(config.seed, threads=1), contextlib.closing(collector):
        for start in range(0, count, config.collectors.envs):
            wanted = min(config.collectors.envs, count - start)
            rows = collector.collect(wanted * _STEPS_PER_KEPT)[0].transitions
            kept.append(rows[rng.choice(len(rows), wanted, replace=False)])
    return Transitions.concatenate(kept)
