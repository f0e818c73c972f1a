"""Writes `report.html`, which needs no other file, and beside it the figures and the CSV."""

import base64
from pathlib import Path

import jinja2

from sfdist.reports import canvas, contents
from sfdist.reports.export import write_csv
from sfdist.reports.study import Study
from sfdist.storage import run_folder

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sfdist.reports", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(study: Study) -> Path:
    (exports := study.folder / "report").mkdir(parents=True, exist_ok=True)
    pictures = []
    with canvas.styled():
        shown = contents.of_run(study) if study.is_single else contents.of_many(study)
        for plot in shown.plots:
            path = exports / f"{plot.name}.svg"
            if plot.figure is None:
                path.unlink(missing_ok=True)  # else an earlier report's would pass for this one's
                continue
            path.write_text(svg := canvas.to_svg(plot.figure), encoding="utf-8")
            pictures.append((plot, base64.b64encode(svg.encode()).decode()))
    write_csv(study, exports / "results.csv")
    page = _TEMPLATES.get_template("page.html").render(
        name=study.name, shown=shown, pictures=pictures
    )
    run_folder.write_text(path := study.folder / "report.html", page)
    return path
