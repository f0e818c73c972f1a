"""Holds samples per insert by deciding who may work next. Reads no clock."""

import math
from dataclasses import dataclass

from sfdist.config.schema import Config

BLOCKS_IN_FLIGHT = 2  # the learner starts one block while the driver hears of the last
MOST_UPDATES_IN_BLOCK = 32
_MESSAGE_BYTES = 2**24  # the most that a rollout or a block of batches should weigh
_STEPS_PER_ENV_IN_ROLLOUT, _MOST_STEPS_PER_ENV = 16, 64
_FEWEST_LONG_CALLS = 100  # for each actor, in a run and in the steps that a shard holds
_WARMUP_STEPS = 5000


@dataclass(frozen=True)
class Pace:
    total_steps: int  # 0 on a data set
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
    def clock(self) -> int:
        """How far the run has come: its steps or, if it takes none, its updates."""
        return self.steps or self.updates_granted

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
        is_collected, earned = self.steps == pace.total_steps, pace.total_updates
        if not is_collected:
            earned = self.steps * pace.total_updates // pace.total_steps
        due = earned - self.updates_granted
        in_flight = self.updates_granted - self.updates
        if (
            self.steps < pace.warmup_steps
            or in_flight > (BLOCKS_IN_FLIGHT - 1) * pace.block_updates
        ):
            return 0
        if due < pace.block_updates and not is_collected:
            return 0
        updates = min(due, pace.block_updates)
        self.updates_granted += updates
        return updates


def _affordable_call_steps(config: Config, shard_capacity: int) -> int:
    """A call on Ray costs milliseconds, so a long run makes longer ones, short of any deadline."""
    if not config.collectors.count or config.timeout_s:
        return 0
    between_agents = config.checkpoint.agent_every_steps or config.total_steps
    steps = min(config.total_steps, shard_capacity) // _FEWEST_LONG_CALLS
    return min(steps, between_agents // 2)  # a block can leave only one agent


def observations_in_a_row(config: Config) -> int:
    """Of a batch."""
    return 1 + ((config.network.memory == "stack" and config.network.memory_steps) or 1)


def data_pace(config: Config, row_bytes: int) -> Pace:
    """Nothing is collected, so every update is due at once."""
    rows_per_message = _MESSAGE_BYTES // (observations_in_a_row(config) * row_bytes)
    intervals = config.checkpoint.agent_every_steps, config.evaluation.every_steps
    block = min(
        rows_per_message // config.learner.batch_size,
        MOST_UPDATES_IN_BLOCK,
        *filter(None, intervals),
    )
    return Pace(0, config.length, 0, 0, block_updates=max(block, 1), collectors=0)


def pace_for(config: Config, row_bytes: int, shard_capacity: int) -> Pace:
    envs, batch_size = config.collectors.envs, config.learner.batch_size
    rows_per_message = _MESSAGE_BYTES // (observations_in_a_row(config) * row_bytes)
    collectors = max(config.collectors.count, 1)
    call_steps = _affordable_call_steps(config, shard_capacity)
    rounds = max(call_steps // (collectors * envs), _STEPS_PER_ENV_IN_ROLLOUT)
    rounds = min(rounds, _MOST_STEPS_PER_ENV, max(rows_per_message // envs, 1))
    rollout_steps = min(envs * rounds, shard_capacity // 2)
    updates_per_step = config.replay.samples_per_insert / batch_size
    block_steps = max(rollout_steps, call_steps)
    block = min(
        block_steps * updates_per_step, rows_per_message / batch_size, MOST_UPDATES_IN_BLOCK
    )
    return Pace(
        total_steps=config.total_steps,
        total_updates=math.ceil(config.total_steps * updates_per_step),
        warmup_steps=min(_WARMUP_STEPS, config.total_steps // 10, shard_capacity),
        rollout_steps=rollout_steps,
        block_updates=max(int(block), 1),
        collectors=collectors,
    )
