"""When an actor counts as hung, and when replacing it is no longer worth a try."""

from dataclasses import dataclass

from sfdist.errors import SfdistError
from sfdist.tracking.console import say

_FIRST_CALL_S, _LEAST_S = 600.0, 60.0
_TIMES_THE_SLOWEST = 20
_LEAST_START_S = 300.0
_FAULTS_IN_A_ROW = 4
_MOST_STEPS_TO_FORGET = 50_000
_SHARE_TO_FORGET = 0.05  # of the run


class Fault(SfdistError):
    """An actor died or hung. An exception in its code is no fault, as it would only recur."""


class Patience:
    """The time allowed for each kind of call: the user's, or else learned from those so far."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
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

    def ran_out(self, kind: str, allowed_s: float) -> None:
        """The call may only have been slow, so the next gets twice as long as it had."""
        self.took(kind, 2 * allowed_s / _TIMES_THE_SLOWEST)


@dataclass(frozen=True)
class _Streak:
    faults: int
    last_at: int  # env steps


class FaultLog:
    """A run of days may lose many actors. It ends only when one keeps failing and it is stuck."""

    def __init__(self, total_steps: int) -> None:
        self._steps_to_forget = min(_SHARE_TO_FORGET * total_steps, _MOST_STEPS_TO_FORGET)
        self._streaks: dict[str, _Streak] = {}

    def record(self, who: str, fault: Fault, env_steps: int, remedy: str) -> None:
        streak = self._streaks.get(who)
        is_again = streak is not None and env_steps - streak.last_at < self._steps_to_forget
        faults = streak.faults + 1 if streak and is_again else 1
        if faults == _FAULTS_IN_A_ROW:
            raise SfdistError(f"{who} failed {faults} times in a row. The last time, {fault}")
        self._streaks[who] = _Streak(faults, env_steps)
        say(f"Warning: at step {env_steps:,}, {fault}. {remedy}")
