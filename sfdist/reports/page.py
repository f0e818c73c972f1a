"""Writes `report.html`, which needs no other file, and beside it the figures and the CSV."""

import base64
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from sfdist.base.paths import Location
from sfdist.reports import contents, plots, tables
from sfdist.reports.study import Row, Run, Study
from sfdist.storage import ownership, run_folder
from sfdist.storage.stores import store_at
from sfdist.storage.sweep_folder import Status
from sfdist.tracking.results import named_columns

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sfdist.reports", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_COLUMNS = {
    "train": (
        *("variant", "seed", "step", "task", "candidates", "return", "undiscounted_return"),
        *("predicted_value", "optimum", "weights", "status", "run", "cumulant_returns"),
        *("name", "undiscounted_cumulant_returns"),
    ),
    "model-features": (
        *("variant", "seed", "updates", "loss", "reward_error", "successor_error", "bound"),
        *("value_error/optimal", "value_error/uniform", "value_error/half_greedy", "status", "run"),
    ),
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_report(study: Study) -> Location:
    ownership.require_room_for_report(study.folder)
    report, folder = study.folder / ownership.PAGE, study.folder / ownership.EXPORTS
    store, pictures = store_at(folder), []
    with store.staging() as exports, plots.styled():
        shown = contents.of_run(study) if study.is_single else contents.of_many(study)
        write_csv(study, exports / ownership.TABLE)  # first, as the folder is known by it
        texts = tables.task_tables(study)
        for name in tables.MARKDOWN, tables.LATEX:
            if name in texts:
                ownership.require_replaceable(folder / name)
                (exports / name).write_text(texts[name], encoding="utf-8")
            elif ownership.is_replaceable(folder / name):
                store.delete(name)
        for plot in shown.plots:
            is_free = _is_replaceable(folder / (name := f"{plot.name}.svg"), report)
            if plot.figure is None:
                if is_free:
                    store.delete(name)  # else an earlier report's would pass for this one's
                continue
            if not is_free:
                raise ownership.in_the_way(folder / name)
            svg = plots.to_svg(plot.figure).replace("<svg", f"<!-- {ownership.MARK} -->\n<svg", 1)
            (exports / name).write_text(svg, encoding="utf-8")
            pictures.append((plot, base64.b64encode(svg.encode()).decode()))
    video = study.folder / run_folder.FIGURES / run_folder.VIDEO
    is_shown = study.is_single and study.runs[0].status is Status.FINISHED and video.exists()
    gif = base64.b64encode(video.read_bytes()).decode() if is_shown else None
    page = _TEMPLATES.get_template("page.html").render(
        name=study.name, shown=shown, pictures=pictures, gif=gif
    )
    run_folder.write_text(report, page)
    return report


def _is_replaceable(figure: Location, report: Location) -> bool:
    """A figure from before the mark is known by its copy in the page."""
    if ownership.is_replaceable(figure):
        return True
    are_files = figure.is_file() and report.is_file()
    return are_files and base64.b64encode(figure.read_bytes()) in report.read_bytes()


def write_csv(study: Study, path: Path) -> None:
    """One run at a time, as a large sweep has millions of rows."""
    names = dict.fromkeys(name for run in study.runs for name in run.cumulant_names)
    named = (f"{kind}/{n}" for kind in ("weight", "return", "undiscounted_return") for n in names)
    columns = *_COLUMNS[study.command], *named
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
            named = named_columns(row, run.cumulant_names)
            yield row | named | {"step": step, "task": row["index"], "weights": row["task"]}


def _inert(cell: Any) -> Any:
    """A spreadsheet takes text after an apostrophe as text."""
    return (
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
    )
