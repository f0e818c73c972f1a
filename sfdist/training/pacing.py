"""Holds samples per insert by deciding who may work next. Reads no clock."""

import math
from dataclasses import dataclass, replace
from typing import Self

from sfdist.config.schema import Config

BLOCKS_IN_FLIGHT = 2  # the learner starts one block while the driver hears of the last
_BLOCK_UPDATES, _TIMES_ON_A_GPU, _FEWEST_LONG_BLOCKS = 32, 4, 500
MOST_UPDATES_IN_BLOCK = _TIMES_ON_A_GPU * _BLOCK_UPDATES
_MESSAGE_BYTES = 2**24  # the most that a rollout, or a CPU's block of batches, should weigh
_ROUNDS_IN_ROLLOUT = 16  # steps of each environment, in one process
_ROLLOUT_S = 0.5  # on Ray, where a call costs milliseconds whatever its size
_SHARE_OF_TIMEOUT = 0.05  # that a rollout may be meant to take
_FEWEST_LONG_CALLS = 100  # for each actor, in a run and in the steps that a shard holds
_SHARE_IN_FLIGHT = 0.25  # of the replay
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


@dataclass(frozen=True)
class RolloutSizes:
    """On Ray a rollout is sized by its cost, so that the driver's work follows time, not steps."""

    round_steps: int  # one of each environment
    most_steps: int  # for a message and for a shard
    most_in_flight: int  # over all collectors, or they would play a stale policy
    seconds: float

    @classmethod
    def of(cls, config: Config, row_bytes: int, shard_capacity: int) -> Self:
        in_flight = min(
            config.total_steps // _FEWEST_LONG_CALLS,
            int(_SHARE_IN_FLIGHT * shard_capacity * config.replay.shards),
            _between_agents(config),
        )
        seconds = min(_ROLLOUT_S, _SHARE_OF_TIMEOUT * (config.timeout_s or math.inf))
        most = _most_rollout_steps(config, row_bytes, shard_capacity)
        return cls(config.collectors.envs, most, in_flight, seconds)

    def pace(self, pace: Pace, collectors: int, step_s: float) -> Pace:
        fresh = max(self.most_in_flight // (collectors * self.round_steps), _ROUNDS_IN_ROLLOUT)
        rounds = max(int(min(self.seconds / max(step_s * self.round_steps, 1e-9), fresh)), 1)
        steps = min(rounds * self.round_steps, self.most_steps)
        return replace(pace, rollout_steps=steps, collectors=collectors)


class Pacer:
    """Work is granted, then reported done. A grant of 0 means wait. `pace` may be resized."""

    def __init__(self, pace: Pace, steps: int = 0, updates: int = 0) -> None:
        self.pace = pace
        self.steps = self._steps_granted = steps
        self.updates = self.updates_granted = updates

    @property
    def clock(self) -> int:
        """How far the run has come: its steps or, if it takes none, its updates."""
        return self.steps or self.updates_granted

    @property
    def finished(self) -> bool:
        return (self.steps, self.updates) == (self.pace.total_steps, self.pace.total_updates)

    def grant_steps(self) -> int:
        pace = self.pace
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
        pace = self.pace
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
    steps = min(config.total_steps, shard_capacity) // _FEWEST_LONG_CALLS
    return min(steps, _between_agents(config))


def _between_agents(config: Config) -> int:
    """The most steps of a call, as a block can leave only one agent."""
    return (config.checkpoint.agent_every_steps or config.total_steps) // 2


def _most_rollout_steps(config: Config, row_bytes: int, shard_capacity: int) -> int:
    envs = config.collectors.envs
    rounds = _MESSAGE_BYTES // (observations_in_a_row(config) * row_bytes) // envs
    return min(envs * max(rounds, 1), shard_capacity // 2)


def observations_in_a_row(config: Config) -> int:
    """Of a batch."""
    return 1 + ((config.network.memory == "stack" and config.network.memory_steps) or 1)


def _most_block_updates(config: Config, row_bytes: int, total_updates: int, device: str) -> int:
    """A GPU stands idle between blocks for as long as ten updates take, so its blocks are longer.

    A short run needs the work between them often, and `timeout_s` was chosen for usual ones.
    """
    rows_per_message = _MESSAGE_BYTES // (observations_in_a_row(config) * row_bytes)
    most = min(rows_per_message // config.learner.batch_size, _BLOCK_UPDATES)
    if device != "cuda" or config.timeout_s:
        return most
    return most * min(
        max(total_updates // (_FEWEST_LONG_BLOCKS * _BLOCK_UPDATES), 1), _TIMES_ON_A_GPU
    )


def data_pace(config: Config, row_bytes: int, device: str = "cpu") -> Pace:
    """Nothing is collected, so every update is due at once."""
    intervals = config.checkpoint.agent_every_steps, config.evaluation.every_steps
    most = _most_block_updates(config, row_bytes, config.length, device)
    block = min([most, *filter(None, intervals)])
    return Pace(0, config.length, 0, 0, block_updates=max(block, 1), collectors=0)


def pace_for(config: Config, row_bytes: int, shard_capacity: int, device: str = "cpu") -> Pace:
    envs, batch_size = config.collectors.envs, config.learner.batch_size
    call_steps = _affordable_call_steps(config, shard_capacity)
    most_steps = _most_rollout_steps(config, row_bytes, shard_capacity)
    rollout_steps = min(envs * _ROUNDS_IN_ROLLOUT, most_steps)
    updates_per_step = config.replay.samples_per_insert / batch_size
    block_steps = max(rollout_steps, call_steps)
    total_updates = math.ceil(config.total_steps * updates_per_step)
    most_updates = _most_block_updates(config, row_bytes, total_updates, device)
    block = min(block_steps * updates_per_step, most_updates)
    return Pace(
        total_steps=config.total_steps,
        total_updates=total_updates,
        warmup_steps=min(_WARMUP_STEPS, config.total_steps // 10, shard_capacity),
        rollout_steps=rollout_steps,
        block_updates=max(int(block), 1),
        collectors=max(config.collector_count, 1),
    )
