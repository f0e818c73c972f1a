"""Ends a process whose environment hangs, and prints where it hung."""

import faulthandler
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOOKS_PER_LIMIT = 10
_STANDARD_ERROR = 2


@contextmanager
def watchdog(progress: Callable[[], int | None], limit_s: float) -> Iterator[None]:
    """`progress` must change within the limit, unless it is None.

    faulthandler's timer needs no interpreter lock, so it fires during a hang in C code too.
    """
    done = threading.Event()

    def rewind_while_it_moves() -> None:
        seen = None
        while not done.wait(limit_s / _LOOKS_PER_LIMIT):
            before, seen = seen, progress()
            if seen is None or seen != before:
                rewind()

    def rewind() -> None:
        faulthandler.dump_traceback_later(limit_s, exit=True, file=_STANDARD_ERROR)

    thread = threading.Thread(target=rewind_while_it_moves, daemon=True)
    rewind()
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        faulthandler.cancel_dump_traceback_later()
