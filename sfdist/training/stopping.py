"""Holds SIGTERM and SIGINT back until the run has saved."""

import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, Self

from sfdist.errors import SfdistError
from sfdist.tracking.console import say

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_S = 2  # wrappers pass a signal on, so one Ctrl-C may arrive twice


class Stop:
    """Enter it after `ray.init`, which sets a handler of its own. A second signal is not held."""

    def __init__(self, run_dir: Path | None) -> None:
        self._setting = shlex.quote(f"run_dir={run_dir}")
        self._signal: int | None = None
        self._signalled_at = 0.0
        self._may_interrupt = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._earlier = {number: signal.signal(number, self._hear) for number in _SIGNALS}
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        """A run that was asked to stop leaves here. It does not recover from a failure first."""
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if self.is_asked and failure is None:
            say(f"Saved and stopped. To go on, run the same command with {self._setting}")
            self._leave()
        if self.is_asked and isinstance(failure, SfdistError):
            say(f"Warning: stopped without saving, so the last checkpoint stands: {failure}")
            self._leave()

    @property
    def is_asked(self) -> bool:
        return self._signal is not None

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Work that a signal cuts short, since nothing of it is saved."""
        try:
            try:
                self._may_interrupt = True
                yield
            finally:
                self._may_interrupt = False
        except _Interruption:
            pass

    def _leave(self) -> NoReturn:
        raise (
            KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + signal.SIGTERM)
        )

    def _hear(self, number: int, _: object) -> None:
        if self._signal is None:
            self._signal, self._signalled_at = number, time.monotonic()
            if self._may_interrupt:
                raise _Interruption
        elif time.monotonic() - self._signalled_at > _ECHO_S:
            self._leave()


class _Interruption(BaseException):
    pass
