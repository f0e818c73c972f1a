"""When each part of an agent learns, and how fast."""

import math
from dataclasses import dataclass, replace
from typing import Self

from sfdist.base.errors import InputError
from sfdist.config.schema import Config

_RISING_UPDATES = 100
_FINAL_RATE_SHARE = 0.01
_GAP_CLOSING_SHARE = 0.25  # of the updates that are left
_WARMUP_SHARE_WITH_REWARDS, _WARMUP_SHARE_WITHOUT = 0.02, 0.1


@dataclass(frozen=True)
class Schedule:
    total_updates: int
    warmup_updates: int = 0  # these train phi alone, while collectors act at random
    freeze_updates: int = 0  # phi learns in the updates before this one
    is_inherited: bool = False  # whether the agent has learned before its first update here

    def has_policy(self, updates: int) -> bool:
        return self.is_inherited or updates > self.warmup_updates

    @classmethod
    def for_run(cls, config: Config, total_updates: int, has_tasks: bool) -> Self:
        features, steps = config.features, config.length
        if not features.is_learned:
            return cls(total_updates, is_inherited=config.start_from is not None)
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
            config.start_from is not None,
        )


@dataclass(frozen=True)
class ConstantRate:
    """As the `schedule` of a `Step`, it keeps the learning rate at its peak throughout."""

    peak: float
    first: int
    last: int

    def at(self, update: int) -> float:
        return self.peak

    def continuing(self, earlier: Self, update: int) -> Self:
        """For a run that goes on from this update, and may have been made longer."""
        return self


@dataclass(frozen=True)
class FallingRate(ConstantRate):
    """It rises over its first updates, and falls linearly over all."""

    resumed_at: int = 0
    gap: float = 0.0  # from that line, at `resumed_at`

    def at(self, update: int) -> float:
        risen = min((update - self.first + 1) / _RISING_UPDATES, 1)
        fallen = (update - self.first) / max(self.last - self.first, 1)
        closing = _GAP_CLOSING_SHARE * max(self.last - self.resumed_at, 1)
        still_open = max(1 - (update - self.resumed_at) / closing, 0)
        return self.peak * risen * max(1 - fallen, _FINAL_RATE_SHARE) + still_open * self.gap

    def continuing(self, earlier: Self, update: int) -> Self:
        """From the earlier rate to this one, with no jump."""
        if earlier.last == self.last:
            return earlier
        update = max(update, self.first)
        return replace(self, resumed_at=update, gap=earlier.at(update) - self.at(update))
