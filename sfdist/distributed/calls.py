"""The driver's calls in flight, each with a deadline."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sfdist.distributed.faults import Fault, Patience
from sfdist.errors import SfdistError

_LONGEST_WAIT_S = 0.1  # so that the driver soon sees a signal


@dataclass
class _Call:
    what: str
    then: Callable[[Any], None]
    on_fault: Callable[[Fault], None] | None
    kind: str | None
    allowed_s: float
    started: float


class Calls:
    def __init__(self, patience: Patience) -> None:
        self._patience = patience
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
        """Call `then` with the result. `limit` is in seconds, or a kind that `Patience` times.

        If the actor dies or hangs, `on_fault` hears of it; with none, the Fault is raised.
        """
        kind = limit if isinstance(limit, str) else None
        allowed_s = self._patience.allowed_s(kind) if kind else float(limit)
        self._pending[ref] = _Call(what, then, on_fault, kind, allowed_s, time.monotonic())

    def excuse(self, seconds: float) -> None:
        """So much of the time that has passed was not the fault of these calls."""
        for call in self._pending.values():
            call.started += seconds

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
            self._patience.ran_out(call.kind or "", call.allowed_s)
            cause = f"took more than {call.allowed_s:g} s (if it is only slow, raise timeout_s)"
            return _report(call, cause)
        try:
            result = ray.get(ready[0])
        except RayTaskError as error:
            raise _failure(call.what, error) from None
        except RayError as error:
            return _report(call, f"was lost: {_one_line(error)}")
        if call.kind:
            self._patience.took(call.kind, time.monotonic() - call.started)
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
