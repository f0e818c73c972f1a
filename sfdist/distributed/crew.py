"""What the parts of a driver share: the plan, the calls in flight and the actors it has made."""

import math
from collections.abc import Callable
from typing import Any

import ray

from sfdist.distributed.actors import Handle
from sfdist.distributed.calls import Calls
from sfdist.distributed.faults import Fault, FaultLog, Patience
from sfdist.distributed.parcel import Parcel
from sfdist.training.pacing import Pacer
from sfdist.training.plan import Plan


class Crew:
    def __init__(self, plan: Plan, patience: Patience, faults: FaultLog) -> None:
        self.plan, self.patience, self._faults = plan, patience, faults
        self.pacer = Pacer(plan.pace, plan.start.env_steps, plan.start.updates)
        self.calls = Calls(patience)
        self.parcel = ray.put(Parcel(plan))
        self.shards: list[Handle] = []
        self._actors: set[Handle] = set()

    def spawn(self, kind: type, **options: Any) -> Handle:
        # Ray would keep a record of each of our many small calls, and its memory would creep up.
        actor: Handle = ray.remote(kind).options(enable_task_events=False, **options).remote()
        self._actors.add(actor)
        return actor

    def start_when_placed(
        self,
        actor: Handle,
        who: str,
        arguments: tuple[Any, ...],
        then: Callable[[Any], None],
        on_fault: Callable[[Fault], None],
    ) -> None:
        """Room may be long in coming, as from an autoscaler, so only the start itself is timed."""

        def start(_: object) -> None:
            started = actor.start.remote(self.parcel, *arguments)
            self.calls.expect(started, f"starting {who}", self.patience.start_s, then, on_fault)

        self.calls.expect(actor.__ray_ready__.remote(), f"placing {who}", math.inf, start, on_fault)

    def dismiss(self, actor: Handle, who: str, fault: Fault) -> None:
        """Raises if it has failed too often to be replaced."""
        ray.kill(actor)
        self._actors.remove(actor)
        self._faults.record(who, fault, self.pacer.steps, "Replacing it.")

    def close(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())
