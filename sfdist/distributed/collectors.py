"""The collector actors, which join as they find room and are replaced when they fail."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from sfdist.collector import CollectorReport
from sfdist.distributed.actors import CollectorActor, Handle
from sfdist.distributed.crew import Crew
from sfdist.distributed.faults import Fault
from sfdist.distributed.reservation import Reservation
from sfdist.errors import SfdistError


class CollectorPool:
    def __init__(self, crew: Crew, reservation: Reservation) -> None:
        self._crew, self._reservation = crew, reservation
        self._actors: dict[int, Handle] = {}
        self._versions: dict[int, int] = {}  # of the weights, for each collector that has started
        self._idle: list[int] = []
        self._last_manned = time.monotonic()

    @property
    def is_manned(self) -> bool:
        return bool(self._versions)

    def add(self, index: int) -> None:
        crew, who = self._crew, f"collector {index}"
        spread = {"num_cpus": crew.plan.config.collectors.cpus, "scheduling_strategy": "SPREAD"}
        place = 1 + index  # after the learner
        options = self._reservation.options(place) if place < len(self._reservation) else spread
        self._actors[index] = actor = crew.spawn(CollectorActor, **options)
        arguments = index, crew.pacer.steps, crew.shards[self._shard_of(index)]
        ready, lost = partial(self._on_ready, index), partial(self._on_fault, index, 0)
        crew.start_when_placed(actor, who, arguments, ready, lost)

    def hand_out_work(self, snapshot: Any, then: Callable[[int, CollectorReport], None]) -> None:
        """`then` hears of each rollout, with the shard that took it."""
        self._require_one()
        pacer = self._crew.pacer
        while self._idle and (steps := pacer.grant_steps()):
            index = self._idle.pop(0)
            news = snapshot if self._versions[index] < pacer.updates else None
            self._versions[index] = pacer.updates
            self._crew.calls.expect(
                self._actors[index].collect.remote(steps, pacer.updates, news),
                f"a rollout of collector {index}",
                "rollout",
                partial(self._on_collected, index, then),
                partial(self._on_fault, index, steps),
            )

    def _require_one(self) -> None:
        allowed_s = 2 * self._crew.patience.start_s  # to be placed, and to start
        if self.is_manned:
            self._last_manned = time.monotonic()
        elif time.monotonic() - self._last_manned > allowed_s:
            raise SfdistError(
                f"timeout_s: the cluster has had no room for a collector in {allowed_s:g} s"
            )

    def _on_ready(self, index: int, _: object) -> None:
        self._versions[index] = 0
        self._idle.append(index)

    def _on_collected(
        self, index: int, then: Callable[[int, CollectorReport], None], report: CollectorReport
    ) -> None:
        self._idle.append(index)
        then(self._shard_of(index), report)

    def _on_fault(self, index: int, steps: int, fault: Fault) -> None:
        self._versions.pop(index, None)
        self._crew.pacer.take_back_steps(steps)
        self._crew.dismiss(self._actors[index], f"collector {index}", fault)
        self.add(index)
        shard = self._shard_of(index)  # a collector also hangs when its shard does
        answer = self._crew.shards[shard].__ray_ready__.remote()
        self._crew.calls.expect(
            answer, f"a call to shard {shard}", self._crew.patience.allowed_s("rollout")
        )

    def _shard_of(self, collector: int) -> int:
        return collector % len(self._crew.shards)
