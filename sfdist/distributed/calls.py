"""The driver's calls in flight, each with a deadline."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sfdist.errors import SfdistError


@dataclass(frozen=True)
class _Call:
    what: str
    then: Callable[[Any], None]
    allowed_s: float
    deadline: float


class Calls:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._pending: dict[Any, _Call] = {}

    def __len__(self) -> int:
        return len(self._pending)

    def expect(
        self,
        ref: Any,
        what: str,
        then: Callable[[Any], None] = lambda _: None,
        at_least_s: float = 0,
    ) -> None:
        """Call `then` with the result. `at_least_s` extends the time limit."""
        allowed_s = max(self._timeout_s, at_least_s)
        self._pending[ref] = _Call(what, then, allowed_s, time.monotonic() + allowed_s)

    def settle_one(self) -> None:
        """Wait for the next result and hand it on."""
        urgent = min(self._pending, key=lambda ref: self._pending[ref].deadline)
        left = self._pending[urgent].deadline - time.monotonic()
        # Once overdue, wait for that call alone, or a stream of other results would hide it.
        awaited = list(self._pending) if left > 0 else [urgent]
        ready, _ = ray.wait(awaited, timeout=max(left, 0.1))
        call = self._pending.pop(ready[0] if ready else urgent)
        if not ready:
            raise SfdistError(
                f"timeout_s: {call.what} took more than {call.allowed_s:g} s. An environment may "
                "hang, or other work may hold the cluster's CPUs; if it is only slow, raise the key"
            )
        call.then(_result(ready[0], call.what))


def _result(ref: Any, what: str) -> Any:
    try:
        return ray.get(ref)
    except RayError as error:
        if isinstance(error, RayTaskError) and isinstance(error.cause, SfdistError):
            raise error.cause from None
        raise SfdistError(f"{what} failed: {error}") from None
