"""The driver's calls in flight: when one counts as hung, and when a fault ends the run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sfdist.base.errors import Fault, SfdistError
from sfdist.base.watchdog import Hung
from sfdist.tracking.console import say

_FIRST_CALL_S, _LEAST_S = 600.0, 60.0
_TIMES_THE_SLOWEST = 20
_LEAST_START_S = 300.0
_LONGEST_S = 1e6  # Ray's timers overflow
_FAULTS_IN_A_ROW = 4
_MOST_STEPS_TO_FORGET = 50_000
_SHARE_TO_FORGET = 0.05  # of the run
_LONGEST_WAIT_S = 0.1  # so that the driver soon sees a signal


class Timeouts:
    """The time allowed for each kind of call: the user's, or else learned from those so far."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s and min(timeout_s, _LONGEST_S)
        self._slowest: dict[str, float] = {}

    @property
    def start_s(self) -> float:
        """For starting an actor, and for waiting until the cluster has room for it."""
        return max(self._timeout_s or _FIRST_CALL_S, _LEAST_START_S)

    def allowed_s(self, kind: str) -> float:
        if self._timeout_s is None and kind in self._slowest:
            return max(_TIMES_THE_SLOWEST * self._slowest[kind], _LEAST_S)
        return self._timeout_s or _FIRST_CALL_S

    def took(self, kind: str, seconds: float) -> None:
        self._slowest[kind] = max(self._slowest.get(kind, 0), seconds)

    def foresee(self, kind: str, seconds: float) -> None:
        """So that a first call that is known to be slow is not cut off."""
        if _TIMES_THE_SLOWEST * seconds > _FIRST_CALL_S:
            self.took(kind, seconds)

    def ran_out(self, kind: str, allowed_s: float) -> None:
        """The call may only have been slow, so the next gets twice as long as it had."""
        self.took(kind, 2 * allowed_s / _TIMES_THE_SLOWEST)


class FaultLog:
    """A run of days may lose many actors. It ends only when one keeps failing and it is stuck."""

    def __init__(self, total_steps: int) -> None:
        self._steps_to_forget = min(_SHARE_TO_FORGET * total_steps, _MOST_STEPS_TO_FORGET)
        self._streaks: dict[str, tuple[int, int]] = {}  # how many, and the last one's env steps

    def record(self, who: str, fault: Fault, env_steps: int, remedy: str) -> None:
        faults, last_at = self._streaks.get(who, (0, 0))
        faults = 1 + faults * (env_steps - last_at < self._steps_to_forget)
        if faults == _FAULTS_IN_A_ROW:
            raise SfdistError(f"{who} failed {faults} times in a row. The last time, {fault}")
        self._streaks[who] = faults, env_steps
        say(f"Warning: at step {env_steps:,}, {fault}. {remedy}")


@dataclass
class _Call:
    what: str
    then: Callable[[Any], None]
    on_fault: Callable[[Fault], None] | None
    kind: str | None
    allowed_s: float
    started: float


class Calls:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._pending: dict[Any, _Call] = {}

    def __len__(self) -> int:
        return len(self._pending)

    def expect(
        self,
        ref: Any,
        what: str,
        limit: str | float,
        then: Callable[[Any], None] = lambda _: None,
        on_fault: Callable[[Fault], None] | None = None,
    ) -> None:
        """Call `then` with the result. `limit` is in seconds, or a kind that `Timeouts` times.

        If the actor dies or hangs, `on_fault` hears of it; with none, the Fault is raised.
        """
        kind = limit if isinstance(limit, str) else None
        allowed_s = self._timeouts.allowed_s(kind) if kind else float(limit)
        self._pending[ref] = _Call(what, then, on_fault, kind, allowed_s, time.monotonic())

    def excuse(self, seconds: float) -> None:
        """So much of the time that has passed was not the fault of these calls."""
        for call in self._pending.values():
            call.started += seconds

    def raise_if_failed(self) -> None:
        """For an exception that ends the run. No result is handed on."""
        refs = [ref for ref, call in self._pending.items() if call.on_fault is None]
        for ref in ray.wait(refs, num_returns=len(refs), timeout=0)[0] if refs else ():
            try:
                ray.get(ref)
            except RayTaskError as error:
                raise _failure(self._pending[ref].what, error) from None
            except RayError:
                continue  # a lost actor, which `settle_one` reports

    def settle_all(self) -> None:
        while self._pending:
            self.settle_one()

    def settle_one(self) -> None:
        """Hand on the next result, if one comes soon."""
        now = time.monotonic()
        overdue = [r for r, call in self._pending.items() if now - call.started > call.allowed_s]
        # Once one is overdue, wait for it alone, or a stream of other results would hide it.
        ready, _ = ray.wait(overdue[:1] or list(self._pending), timeout=_LONGEST_WAIT_S)
        if not (ready or overdue):
            return None
        call = self._pending.pop((ready or overdue)[0])
        if not ready:
            self._timeouts.ran_out(call.kind or "", call.allowed_s)
            cause = f"took more than {call.allowed_s:g} s (if it is only slow, raise timeout_s)"
            return _report(call, cause)
        try:
            result = ray.get(ready[0])
        except RayTaskError as error:
            if isinstance(error.cause, Hung):
                return _report(call, f"hung: {error.cause}")
            raise _failure(call.what, error) from None
        except RayError as error:
            return _report(call, f"was lost: {_one_line(error)}")
        if call.kind:
            self._timeouts.took(call.kind, time.monotonic() - call.started)
        return call.then(result)


def _report(call: _Call, cause: str) -> None:
    fault = Fault(f"{call.what} {cause}")
    if call.on_fault is None:
        raise fault
    call.on_fault(fault)


def _failure(what: str, error: RayTaskError) -> BaseException:
    if isinstance(error.cause, SfdistError | OSError):
        return error.cause
    if isinstance(error.cause, RayError):  # the actor lives, but a shard or the learner does not
        return Fault(f"{what} needed an actor that was lost: {_one_line(error.cause)}")
    return SfdistError(f"{what} failed: {error}")


def _one_line(error: BaseException) -> str:
    """Ray puts the cause in the first line or the last, around a list of ids."""
    return str(error).strip().splitlines()[-1].rstrip(".")[:400]
