"""A driver's actors. A collector or evaluator that fails is replaced here."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ray

from sfdist.base.errors import Fault, SfdistError
from sfdist.data.transitions import RolloutReport
from sfdist.distributed.actors import CollectorActor, EvaluatorActor, Handle, Pickled, RolloutKey
from sfdist.distributed.calls import Calls, FaultLog, Timeouts
from sfdist.distributed.cluster import Reservation
from sfdist.distributed.sizing import RolloutCost
from sfdist.evaluation.judge import Findings
from sfdist.training.pacing import Pacer
from sfdist.training.plan import Plan

_WHO = "the evaluator"
Collected = Callable[[RolloutKey, RolloutReport, RolloutCost], None]


class ActorPool:
    """The actors that one driver has made, with its plan, pacer and calls in flight."""

    def __init__(self, plan: Plan, timeouts: Timeouts, faults: FaultLog) -> None:
        self.plan, self.timeouts, self._faults = plan, timeouts, faults
        self.pacer = Pacer(plan.pace, plan.start.env_steps, plan.start.updates)
        self.calls = Calls(timeouts)
        self.pickled_plan = ray.put(Pickled(plan))
        self._actors: set[Handle] = set()

    def spawn(self, kind: type, groups: dict[str, int] | None = None, **options: Any) -> Handle:
        """`groups` are threads of its own, for the methods that name them."""
        threads: Any = {"concurrency_groups": groups}
        remote: Any = ray.remote(**threads)(kind) if groups else ray.remote(kind)
        # Ray would keep a record of each of our many small calls, and its memory would creep up.
        actor: Handle = remote.options(enable_task_events=False, **options).remote()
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
            started = actor.start.remote(self.pickled_plan, *arguments)
            self.calls.expect(started, f"starting {who}", self.timeouts.start_s, then, on_fault)

        self.calls.expect(actor.__ray_ready__.remote(), f"placing {who}", math.inf, start, on_fault)

    def remove(self, actor: Handle, who: str, fault: Fault) -> None:
        """Raises if it has failed too often to be replaced."""
        ray.kill(actor)
        self._actors.remove(actor)
        self._faults.record(who, fault, self.pacer.clock, "Replacing it.")

    def close(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())


class CollectorPool:
    """Collectors join as they find room."""

    def __init__(
        self, pool: ActorPool, reservation: Reservation, receivers: Callable[[int], list[Handle]]
    ) -> None:
        self._pool, self._reservation, self._receivers = pool, reservation, receivers
        self._rollouts = itertools.count()
        self._actors: dict[int, Handle] = {}
        self._versions: dict[int, int] = {}  # of the weights, for each collector that has started
        self._idle: list[int] = []
        self._last_had_one = time.monotonic()

    def __len__(self) -> int:
        return len(self._actors)

    @property
    def idle(self) -> list[Handle]:
        return [self._actors[index] for index in self._idle]

    def add(self, index: int) -> None:
        pool, who = self._pool, f"collector {index}"
        spread = {"num_cpus": pool.plan.config.collectors.cpus, "scheduling_strategy": "SPREAD"}
        place, reservation = pool.plan.config.learner.count + index, self._reservation
        options = reservation.options(place) if place < len(reservation.needs) else spread
        self._actors[index] = actor = pool.spawn(CollectorActor, **options)
        arguments = index, pool.pacer.steps, self._receivers(index)
        ready, lost = partial(self._on_ready, index), partial(self._on_fault, index, 0)
        pool.start_when_placed(actor, who, arguments, ready, lost)

    def hand_out_work(self, snapshot: Any, version: int, then: Collected) -> None:
        self._require_one()
        while self._idle and (steps := self._pool.pacer.grant_steps()):
            index = self._idle.pop(0)
            news = snapshot if self._versions[index] < version else None
            self._versions[index] = version
            key = RolloutKey(index, next(self._rollouts))
            self._pool.calls.expect(
                self._actors[index].collect.remote(key, steps, version, news),
                f"a rollout of collector {index}",
                "rollout",
                partial(self._on_collected, key, then),
                partial(self._on_fault, index, steps),
            )

    def _require_one(self) -> None:
        allowed_s = 2 * self._pool.timeouts.start_s  # to be placed, and to start
        if self._versions or not self._pool.plan.pace.collectors:
            self._last_had_one = time.monotonic()
        elif time.monotonic() - self._last_had_one > allowed_s:
            raise SfdistError(
                f"timeout_s: the cluster has had no room for a collector in {allowed_s:g} s"
            )

    def _on_ready(self, index: int, _: object) -> None:
        self._versions[index] = 0
        self._idle.append(index)

    def _on_collected(self, key: RolloutKey, then: Collected, result: Any) -> None:
        self._idle.append(key.collector)
        then(key, *result)

    def _on_fault(self, index: int, steps: int, fault: Fault) -> None:
        self._versions.pop(index, None)
        self._pool.pacer.take_back_steps(steps)
        self._pool.remove(self._actors[index], f"collector {index}", fault)
        self.add(index)
        allowed_s = self._pool.timeouts.allowed_s("rollout")
        for receiver in self._receivers(index):  # a collector also hangs when one of these does
            self._pool.calls.expect(receiver.answer.remote(), "a call to the replay", allowed_s)


class RemoteEvaluator:
    def __init__(self, pool: ActorPool, replays: list[Handle]) -> None:
        self._pool, self._replays = pool, replays
        self._add()

    def evaluate(
        self,
        snapshot: Any,
        final: bool,
        shard_sizes: list[int],
        then: Callable[[Findings], None],
        helpers: Sequence[Handle] = (),
    ) -> None:
        """If it fails, `then` is not called, and a new evaluator becomes idle.

        It has no deadline, as it may be of any length. The actor's watchdog times each step.
        """
        self.is_idle, evaluated = False, partial(self._on_evaluated, then)
        evaluation = self._actor.evaluate.remote(snapshot, final, shard_sizes, helpers)
        self._pool.calls.expect(evaluation, "an evaluation", math.inf, evaluated, self._on_fault)

    def _add(self) -> None:
        pool, self.is_idle = self._pool, False
        self._actor = pool.spawn(EvaluatorActor, num_cpus=0)
        pool.start_when_placed(self._actor, _WHO, (self._replays,), self._on_ready, self._on_fault)

    def _on_ready(self, _: object) -> None:
        self.is_idle = True

    def _on_evaluated(self, then: Callable[[Findings], None], evaluation: Findings) -> None:
        self.is_idle = True
        then(evaluation)

    def _on_fault(self, fault: Fault) -> None:
        self._pool.remove(self._actor, _WHO, fault)
        self._add()
