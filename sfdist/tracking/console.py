"""A progress bar on a terminal, plain lines in a log."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES = 10


def console() -> Console:
    """Users' text stays text, and a log's lines are not wrapped."""
    shown = Console(markup=False, highlight=False, emoji=False)
    if not shown.is_terminal:
        shown.width = 160
    return shown


_spoke = threading.Event()


def say(text: str) -> None:
    _spoke.set()
    console().print(text, soft_wrap=True)


@contextmanager
def heartbeat() -> Iterator[None]:
    """For work whose single steps can take minutes: a line whenever there has been none."""
    done, started = threading.Event(), time.monotonic()

    def beat() -> None:
        while not done.wait(SECONDS_BETWEEN_LINES):
            if not _spoke.is_set():
                say(f"Still working, after {time.monotonic() - started:.0f} s.")
            _spoke.clear()

    _spoke.clear()
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class ProgressDisplay:
    def __init__(self, total_steps: int, unit: str = "steps") -> None:
        self._total_steps, self._unit = total_steps, unit
        self._rate = 0.0
        self._result = ""
        self._printed_at = -math.inf
        self._bar: Progress | None = None
        if (shown := console()).is_terminal:
            text = TextColumn("{task.description}", markup=False)
            self._bar = Progress(BarColumn(bar_width=None), text, console=shown, expand=True)
            self._task = self._bar.add_task("starting", total=total_steps)
            self._bar.start()

    def show(self, row: Mapping[str, float]) -> None:
        steps = row["env_steps"] or row.get("updates", 0)
        is_evaluation = "eval/return" in row or "held_out/value_loss" in row
        self._rate = self._rate if is_evaluation else steps / row["wall_s"]
        if "eval/score" in row:
            self._result = f"  score {row['eval/score']:.1%}"
        elif "eval/return" in row:
            self._result = f"  return {row['eval/return']:.4g}"
        elif "held_out/value_loss" in row:
            self._result = f"  held-out value loss {row['held_out/value_loss']:.3g}"
        if "snapshot_steps" in row:
            self._result += f" at {self._unit[:-1]} {row['snapshot_steps']:,}"
        left = timedelta(seconds=round((self._total_steps - steps) / max(self._rate, 1e-3)))
        done = f"{steps:,}/{self._total_steps:,} {self._unit}"
        text = f"{done}  {self._rate:,.0f}/s{self._result}  {left} left"
        if self._bar is not None:
            self._bar.update(self._task, completed=steps, description=text)
        elif is_evaluation or time.monotonic() - self._printed_at >= SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            say(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


class LossDisplay:
    def __init__(self) -> None:
        self._printed_at = time.monotonic()

    def show(self, row: Mapping[str, float]) -> None:
        if time.monotonic() - self._printed_at >= SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            say(f"{row['updates']:,} updates  loss {row['loss']:.3g}")

    def close(self) -> None:
        pass
