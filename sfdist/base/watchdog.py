"""Tells an environment that hangs from one that is slow, by timing each of its calls."""

import faulthandler
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from sfdist.base.errors import SfdistError

_TIMES_THE_SLOWEST = 20
_LEAST_S = 300.0  # where a hang ends the run, and for any reset
_LEAST_ACTOR_S = 60.0  # where it costs only a restart
_TICK_S, _GRACE_S = 0.25, 30
_SIGNAL = signal.SIGURG  # ignored by default, so a late one does no harm
_STANDARD_ERROR = 2


class Hung(SfdistError):
    pass


class _Interruption(BaseException):
    """No `except Exception` in an environment swallows it."""


class _Clock:
    """This process's call to an environment, if one is under way."""

    call: tuple[float, str, str] | None = None  # its start, the environment and the method
    slowest_step_s = 0.0
    is_replaceable = False  # whether Ray or Tune would start this process again

    def begin(self, name: str, method: str) -> None:
        self.call = time.monotonic(), name, method

    def end(self) -> None:
        if self.call and self.call[2] == "step":
            self.slowest_step_s = max(self.slowest_step_s, time.monotonic() - self.call[0])
        self.call = None


clock = _Clock()


@contextmanager
def watchdog(timeout_s: float | None) -> Iterator[None]:
    """Raises Hung if a call takes too long, or ends a replaceable process that does not respond."""
    done, is_main = threading.Event(), threading.current_thread() is threading.main_thread()

    def limit_s() -> float:
        least = _LEAST_ACTOR_S if clock.is_replaceable and is_main else _LEAST_S
        for_a_step = timeout_s or max(least, _TIMES_THE_SLOWEST * clock.slowest_step_s)
        is_reset = (call := clock.call) and call[2] == "reset"
        return min(max(for_a_step, _LEAST_S) if is_reset else for_a_step, 1e7)

    def watch() -> None:
        call, waited_s = None, 0.0  # in ticks, which stand still while the process is suspended
        while not done.wait(_TICK_S):
            call, waited_s = clock.call, waited_s + _TICK_S if call and call is clock.call else 0
            if waited_s >= limit_s():
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            elif (
                clock.is_replaceable
            ):  # this timer needs no interpreter lock, so C code cannot block it
                left_s = max(limit_s() - waited_s, _LEAST_ACTOR_S) + _GRACE_S
                faulthandler.dump_traceback_later(left_s, exit=True, file=_STANDARD_ERROR)

    def interrupt(*_: object) -> None:
        if (call := clock.call) and time.monotonic() - call[0] >= (limit := limit_s()):
            raise _Interruption(f"{call[1]} has spent {limit:g} s in one {call[2]}")

    earlier = signal.signal(_SIGNAL, interrupt) if is_main else None
    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    except _Interruption as hang:
        frame = traceback.extract_tb(hang.__traceback__)[-2]
        raise Hung(
            f"{hang}, at {frame.filename}:{frame.lineno} (if it is only slow, raise timeout_s)"
        ) from None
    finally:
        done.set()
        thread.join()
        if clock.is_replaceable:
            faulthandler.cancel_dump_traceback_later()
        if is_main:
            signal.signal(_SIGNAL, earlier or signal.SIG_DFL)
