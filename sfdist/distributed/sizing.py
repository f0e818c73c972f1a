"""What a run's steps and updates cost, and how many collectors follow from that."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sfdist.training.trainer import LearnerReport

_HEADROOM = 1.25  # a collector also sends its rollouts, and waits for its next call
_BLOCKS_TO_KNOW = 3  # the first ones also build the optimiser's state, and any graphs


class RolloutCost(NamedTuple):
    seconds: float
    cpu_seconds: float


@dataclass
class Costs:
    step_s: float  # of a collector's time. Until a rollout is timed, it is the first step's
    core_share: float = 1.0  # that a collector uses while it works
    update_s: float = math.inf
    _rollouts_of_a_policy: int = 0  # random actions cost less
    _blocks: int = 0

    def collected(self, cost: RolloutCost, steps: int, has_policy: bool) -> None:
        memory = 0.5 * bool(self._rollouts_of_a_policy)
        self.step_s += (1 - memory) * (cost.seconds / steps - self.step_s)
        self.core_share += (1 - memory) * (cost.cpu_seconds / cost.seconds - self.core_share)
        self._rollouts_of_a_policy += has_policy

    def learned(self, report: LearnerReport) -> None:
        busy_s = sum(report.seconds.values()) - report.seconds["idle"]
        self.update_s = min(self.update_s, busy_s / report.updates)
        self._blocks += 1

    @property
    def are_known(self) -> bool:
        return self._blocks >= _BLOCKS_TO_KNOW and self._rollouts_of_a_policy > 0

    def collectors_needed(self, updates_per_step: float) -> int:
        """For the learner never to wait."""
        return math.ceil(_HEADROOM * self.step_s / (self.update_s * updates_per_step))

    def room(self, present: int, cpus_each: float, free_cpus: list[float]) -> int:
        """For how many collectors in all, given each node's free CPUs.

        Ray counts what they reserve, but busy ones would take more than that from the learner.
        """
        by_use = (present * cpus_each + sum(free_cpus)) / max(self.core_share, cpus_each, 1e-3)
        places = sum(math.floor(cpus / cpus_each + 1e-9) for cpus in free_cpus if cpus_each)
        return max(min(round(by_use), present + places if cpus_each else round(by_use)), present)
