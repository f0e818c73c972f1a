"""Ends a run before its time, for a signal or its sweep, once it has saved."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from sfdist.agent.saved import Snapshot
from sfdist.errors import Halt, SfdistError
from sfdist.signals import HeldSignals
from sfdist.tracking.console import say
from sfdist.training.plan import Plan

# Hears the env steps after each block of updates, may fetch the agent, and may raise Halt.
Watch = Callable[[Plan, int, Callable[[], Snapshot]], None]


class Stop:
    def __init__(self, plan: Plan, watch: Watch | None) -> None:
        self._plan, self._watch = plan, watch
        self._signals = HeldSignals(self._interrupt)
        self._halt: Halt | None = None
        self._may_interrupt = False

    def __enter__(self) -> Self:
        self._signals.__enter__()
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        """A run that was asked to stop leaves here. It does not recover from a failure first."""
        self._signals.__exit__()
        if not self.is_asked or not isinstance(failure, SfdistError | None):
            return
        if failure:
            say(f"Warning: stopped without saving, so the last checkpoint stands: {failure}")
        elif not self._halt:
            setting = shlex.quote(f"run_dir={self._plan.config.run_dir}")
            say(f"Saved and stopped. To go on, run the same command with {setting}")
        if self._halt:
            raise self._halt
        self._signals.leave()

    @property
    def is_asked(self) -> bool:
        return self._signals.is_asked or self._halt is not None

    def consider(self, env_steps: int, fetch: Callable[[], Snapshot]) -> None:
        if self._watch and not self.is_asked:
            try:
                self._watch(self._plan, env_steps, fetch)
            except Halt as halt:
                self._halt = halt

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

    def _interrupt(self) -> None:
        if self._may_interrupt:
            raise _Interruption


class _Interruption(BaseException):
    pass
