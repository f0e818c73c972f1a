"""Steps with their cumulants, from which a trained agent's tasks are inferred."""

import contextlib
from collections.abc import Callable

from sfdist.agent.model import ModelSpec, build_model
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import repeatable_torch, stream
from sfdist.config.schema import Config
from sfdist.data.transitions import Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.judge import Findings, Judge
from sfdist.learning.method import Run
from sfdist.learning.schedules import Schedule
from sfdist.methods.choice import build_method
from sfdist.training.collector import build_collector

_STEPS_PER_KEPT = 10  # neighbouring steps are too alike to cover an environment


class FreshlyLabelled(Judge):
    """Infers each w from steps of the environment, where a replay's rewards are not its own."""

    def __init__(self, judge: Judge, collect: Callable[[Snapshot], Transitions]) -> None:
        self._judge, self._collect = judge, collect

    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> Findings:
        return self._judge.evaluate(snapshot, final, self._collect(snapshot))

    def close(self) -> None:
        self._judge.close()


def collect_labelled(
    config: Config, spec: ModelSpec, factory: EnvFactory, snapshot: Snapshot, count: int
) -> Transitions:
    """Fresh steps to infer a `w` from, played as a collector would play them."""
    rng, kept = stream(config.seed, "labelled"), []
    method = build_method(build_model(spec), Run(config, Schedule(total_updates=1)))
    collector = build_collector(method, factory, index=0, rng=rng)
    collector.load_weights(snapshot.weights, version=1)
    with repeatable_torch(config.seed, threads=1), contextlib.closing(collector):
        for start in range(0, count, config.collectors.envs):
            wanted = min(config.collectors.envs, count - start)
            rows = collector.collect(wanted * _STEPS_PER_KEPT)[0].transitions
            kept.append(rows[rng.choice(len(rows), wanted, replace=False)])
    return Transitions.concatenate(kept)
