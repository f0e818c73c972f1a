"""A study's results as CSV."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sfdist.reports.study import Row, Run, Study

_COLUMNS = {
    "train": (
        *("variant", "seed", "step", "task", "candidates", "return", "undiscounted_return"),
        *("predicted_value", "optimum", "weights", "status", "run"),
    ),
    "model-features": (
        *("variant", "seed", "updates", "loss", "reward_error", "successor_error", "bound"),
        *("value_error/optimal", "value_error/uniform", "value_error/half_greedy", "status", "run"),
    ),
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(study: Study, path: Path) -> None:
    """One run at a time, as a large sweep has millions of rows."""
    columns = _COLUMNS[study.command]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for run in study.runs:
            shared = {"variant": run.setting, "seed": run.seed, "status": run.status}
            shared["run"] = run.config.get("wandb.name") or run.folder.name
            for row in _task_rows(run) if study.command == "train" else run.rows():
                cells = row | shared
                writer.writerow(_inert(cells.get(column)) for column in columns)


def _task_rows(run: Run) -> Iterator[Row]:
    for step, rows in run.evaluations().items():
        for row in rows:
            yield row | {"step": step, "task": row["index"], "weights": row["task"]}


def _inert(cell: Any) -> Any:
    """A spreadsheet takes text after an apostrophe as text."""
    return (
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
    )
