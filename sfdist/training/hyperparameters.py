"""The hyperparameters of each part, from a run's settings and its method's changes."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, Self

from sfdist.base.errors import InputError
from sfdist.config.schema import Config, LearnerConfig
from sfdist.learning.actor_critic import (
    ActorHyperparameters,
)
from sfdist.learning.features import FeatureHyperparameters
from sfdist.learning.support import SupportHyperparameters
from sfdist.learning.usfa import UsfaHyperparameters
from sfdist.training.collector import CollectorHyperparameters

Changes = Mapping[str, Mapping[str, Any]]  # for a part of Hyperparameters, some of its values


@dataclass(frozen=True)
class Hyperparameters:
    psi: UsfaHyperparameters
    features: FeatureHyperparameters
    collector: CollectorHyperparameters
    actor: ActorHyperparameters
    support: SupportHyperparameters

    @classmethod
    def of(cls, config: Config, *layers: Changes) -> Self:
        """Later layers win."""
        for name in {name for each in layers for name in each} - {f.name for f in fields(cls)}:
            raise InputError(f"{name}: is no part of the hyperparameters")

        def part(name: str, kind: Any, keys: dict[str, Any]) -> Any:
            values = {f.name: keys[f.name] for f in fields(kind) if f.default is MISSING}
            return kind(**values | {k: v for each in layers for k, v in each.get(name, {}).items()})

        gamma = min(config.gamma, config.learner.psi_gamma)
        learner = dict(config.learner, gamma=gamma, trace_steps=config.trace_steps)
        learner |= rates_for_batch(config.learner)
        return cls(
            part("psi", UsfaHyperparameters, learner),
            part("features", FeatureHyperparameters, learner | dict(config.features)),
            part("collector", CollectorHyperparameters, learner | dict(config.collectors)),
            part("actor", ActorHyperparameters, learner),
            part("support", SupportHyperparameters, {}),
        )


def rates_for_batch(config: LearnerConfig) -> dict[str, float]:
    """A batch k times as large is as k updates for the target, and has sqrt(k) times less noise.

    The square root is the rule for Adam (Malladi et al. 2022).
    """
    if config.reference_batch_size is None:
        return {}
    times = config.batch_size / config.reference_batch_size
    return {
        "learning_rate": config.learning_rate * times**0.5,
        "target_rate": 1 - (1 - config.target_rate) ** times,
    }
