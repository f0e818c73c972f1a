"""Holds samples per insert by deciding who may work next. Reads no clock."""

import math
from dataclasses import dataclass

BLOCKS_IN_FLIGHT = 2  # the learner starts one block while the driver hears of the last
MOST_UPDATES_IN_BLOCK = 32


@dataclass(frozen=True)
class Pace:
    total_steps: int
    total_updates: int
    warmup_steps: int  # collected before the first update
    rollout_steps: int  # in one call to a collector
    block_updates: int  # in one call to the learner
    collectors: int

    @property
    def lead_steps(self) -> int:
        """How far collection may run ahead: just enough to keep everyone busy."""
        block_steps = math.ceil(self.block_updates * self.total_steps / self.total_updates)
        return self.collectors * self.rollout_steps + (BLOCKS_IN_FLIGHT + 1) * block_steps


class Pacer:
    """Work is granted, then reported done. A grant of 0 means wait."""

    def __init__(self, pace: Pace, steps: int = 0, updates: int = 0) -> None:
        self._pace = pace
        self.steps = self._steps_granted = steps
        self.updates = self.updates_granted = updates

    @property
    def finished(self) -> bool:
        return (self.steps, self.updates) == (self._pace.total_steps, self._pace.total_updates)

    def grant_steps(self) -> int:
        pace = self._pace
        learned_from = self.updates * pace.total_steps // pace.total_updates
        if self._steps_granted >= max(learned_from + pace.lead_steps, pace.warmup_steps):
            return 0
        steps = min(pace.rollout_steps, pace.total_steps - self._steps_granted)
        self._steps_granted += steps
        return steps

    def take_back_steps(self, steps: int) -> None:
        """Their collector is lost, so they are granted again."""
        self._steps_granted -= steps

    def grant_updates(self) -> int:
        pace = self._pace
        due = self.steps * pace.total_updates // pace.total_steps - self.updates_granted
        in_flight = self.updates_granted - self.updates
        if (
            self.steps < pace.warmup_steps
            or in_flight > (BLOCKS_IN_FLIGHT - 1) * pace.block_updates
        ):
            return 0
        if due < pace.block_updates and self.steps < pace.total_steps:
            return 0
        updates = min(due, pace.block_updates)
        self.updates_granted += updates
        return updates
