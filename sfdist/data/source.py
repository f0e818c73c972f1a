"""Where a run's transitions come from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from sfdist.data.transitions import EnvSpec, Rollout, Weights


@dataclass(frozen=True)
class RolloutReport:
    steps: int
    weights_version: int
    episodes: int  # that ended; the sums are over these
    return_sum: float | None  # None if no task was played
    length_sum: int


class Source(ABC):
    """Gives rollouts that fit its `spec`."""

    spec: EnvSpec

    @abstractmethod
    def collect(self, steps: int) -> tuple[Rollout, RolloutReport]: ...

    @abstractmethod
    def load_weights(self, weights: Weights, version: int) -> None:
        """The agent after `version` updates, for a source that plays it."""
