"""What the learner asks of each thing that it trains, and when each one learns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from sfdist.base.errors import InputError
from sfdist.base.state import State
from sfdist.config.schema import Config
from sfdist.data.tensors import Batch
from sfdist.data.transitions import Transitions
from sfdist.learning.replicas import Replicas

_RISING_UPDATES = 100
_FINAL_RATE_SHARE = 0.01
_GAP_CLOSING_SHARE = 0.25  # of the updates that are left
_WARMUP_SHARE_WITH_REWARDS, _WARMUP_SHARE_WITHOUT = 0.02, 0.1


@dataclass(frozen=True)
class Block:
    """The rows of several updates, as arrays and as tensors. Every learner has all of them."""

    rows: Transitions
    batch: Batch
    phi: Tensor  # [rows, d], as it was before these updates; a constant to every loss
    updates: range  # their numbers in the run
    replicas: Replicas = field(default_factory=Replicas)  # among which the passes are divided


class Objective(ABC):
    optimiser: torch.optim.Optimizer  # with one group, of `named_parameters()`

    @abstractmethod
    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        """For each update, sets the gradients and yields its learning rate and its losses.

        They may be those of this learner's share of the batch. It averages them over the learners,
        and steps the optimiser, before it asks for the next.
        """

    @abstractmethod
    def metrics(self, block: Block, losses: list[Tensor]) -> dict[str, float]:
        """From the losses that the block yielded. Raises if one is not finite."""

    @abstractmethod
    def state_dict(self) -> State:
        """All but the model's weights and the optimiser's state, which the learner saves."""

    @abstractmethod
    def load_state_dict(self, state: State, updates: int) -> None: ...


@dataclass(frozen=True)
class Schedule:
    total_updates: int
    warmup_updates: int = 0  # these train phi alone, while collectors act at random
    freeze_updates: int = 0  # phi learns in the updates before this one

    @classmethod
    def for_run(cls, config: Config, total_updates: int, has_tasks: bool) -> Self:
        features, steps = config.features, config.length
        if not features.is_learned:
            return cls(total_updates)
        freeze = steps if features.freeze_after_steps is None else features.freeze_after_steps
        warmup = features.warmup_steps
        if warmup is None:
            share = _WARMUP_SHARE_WITH_REWARDS if has_tasks else _WARMUP_SHARE_WITHOUT
            warmup = int(share * steps) if has_tasks else min(int(share * steps), freeze)
        if warmup >= steps:
            raise InputError(
                f"features.warmup_steps: {warmup:,} leaves none of {config.length_key}={steps:,} "
                "for psi"
            )
        return cls(
            total_updates,
            warmup * total_updates // steps,
            math.ceil(min(freeze, steps) * total_updates / steps),
        )


@dataclass(frozen=True)
class FallingRate:
    """A learning rate that rises over its first updates, and falls linearly over all."""

    peak: float
    first: int
    last: int
    resumed_at: int = 0
    gap: float = 0.0  # from that line, at `resumed_at`

    def at(self, update: int) -> float:
        risen = min((update - self.first + 1) / _RISING_UPDATES, 1)
        fallen = (update - self.first) / max(self.last - self.first, 1)
        closing = _GAP_CLOSING_SHARE * max(self.last - self.resumed_at, 1)
        still_open = max(1 - (update - self.resumed_at) / closing, 0)
        return self.peak * risen * max(1 - fallen, _FINAL_RATE_SHARE) + still_open * self.gap

    def continuing(self, earlier: Self, update: int) -> Self:
        """For a run that was made longer: from the earlier rate to this one, with no jump."""
        if earlier.last == self.last:
            return earlier
        update = max(update, self.first)
        return replace(self, resumed_at=update, gap=earlier.at(update) - self.at(update))


def cause_of_nan(batch: Batch) -> str | None:
    """What in these steps can overflow, if anything. The adapter has refused NaN and infinity."""
    if (size := float(batch.cumulants.abs().max())) > 1e15:
        return f"A cumulant of {size:.3g} is beyond the limit of 1e15, so scale it down"
    size = max(float(leaf.double().abs().max()) for leaf in (*batch.obs, *batch.next_obs))
    if size > 1e15:
        return (
            f"An observation holds {size:.3g}. The built-in encoders take up to 1e150, but your "
            "own code gets it as float32, so scale it down"
        )
    return None
