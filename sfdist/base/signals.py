"""Holds SIGTERM and SIGINT back until there has been time to save."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_S = 2  # wrappers pass a signal on, so one Ctrl-C may arrive twice


class HeldSignals:
    """Enter it after `ray.init`, which sets a handler of its own. A second signal is not held."""

    def __init__(self, on_first: Callable[[], None]) -> None:
        self._on_first = on_first
        self._signal: int | None = None
        self._signalled_at = 0.0
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._earlier = {number: signal.signal(number, self._hear) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @property
    def is_asked(self) -> bool:
        return self._signal is not None

    def leave(self) -> NoReturn:
        """As the signal would have."""
        raise (
            KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + signal.SIGTERM)
        )

    def _hear(self, number: int, _: object) -> None:
        if self._signal is None:
            self._signal, self._signalled_at = number, time.monotonic()
            self._on_first()
        elif time.monotonic() - self._signalled_at > _ECHO_S:
            self.leave()
