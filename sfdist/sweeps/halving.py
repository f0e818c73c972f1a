"""Asynchronous successive halving (ASHA), by the rule of Tune's scheduler.

That scheduler forgets its rungs when a sweep starts again, and kills a trial before it can save or
close its W&B run. So the rungs are kept in the trials' folders, and each trial stops itself.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from sfdist.base.errors import Halt
from sfdist.storage import run_folder
from sfdist.storage.jsonl import append_line, read_rows, whole_rows
from sfdist.storage.sweep_folder import VALIDATION


class Halving:
    def __init__(self, folder: Path, rivals: Sequence[Path], min_steps: int, eta: float) -> None:
        self._path, self._min_steps, self._eta = folder / VALIDATION, min_steps, eta
        self._rivals = [rival / VALIDATION for rival in rivals if rival != folder]
        self._passed = max((row["rung"] for row in whole_rows(self._path)), default=0)

    def judge(self, steps: int, measure: Callable[[], float], resumed_at: int = 0) -> None:
        """At each new rung, halt unless the measure is in the best 1/eta of those seen there.

        A rung that came to lie behind the trial is skipped: its rivals there would be younger.
        """
        rung, count = 0, 0
        while (above := round(self._min_steps * self._eta**count)) <= steps:
            rung, count = above, count + 1
        if rung <= max(self._passed, resumed_at):
            return
        self._passed, value = rung, measure()
        rows = (row for path in self._rivals for row in read_rows(path))
        seen = [row["value"] for row in rows if row["rung"] == rung]
        cutoff = float(np.quantile(seen, 1 - 1 / self._eta)) if seen else value
        row = {"rung": rung, "steps": steps, "value": value, "cutoff": cutoff}
        append_line(self._path, row | {"stopped": value < cutoff})
        if value < cutoff:
            raise Halt(f"Stopped early at step {steps:,}: {cutoff - value:.4g} short of the bar.")


def clear_early_stop(folder: Path) -> None:
    """A trial that goes on after it was stopped no longer counts as stopped."""
    rows = read_rows(folder / VALIDATION)
    if any(row["stopped"] for row in rows):
        lines = (json.dumps(row | {"stopped": False}) + "\n" for row in rows)
        run_folder.write_text(folder / VALIDATION, "".join(lines))
