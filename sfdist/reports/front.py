"""The final front, as a plot whose points tell their weights when they are pointed at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from sfdist.base.paths import Location
from sfdist.reports.plots import COLOURS, cumulant_panels
from sfdist.reports.study import Row
from sfdist.tracking.results import export_command, task_name

_MOST_SPOTS = 200  # points that can be pointed at, in each panel


@dataclass(frozen=True)
class Spot:
    """A place on a figure, as shares of its width and height from the top left, and its text."""

    left: float
    top: float
    lines: list[str]
    command: str


def front_plot(
    points: Sequence[Row], labels: list[str], prefix: str, run_dir: Location
) -> tuple[Figure, list[Spot]]:
    """`prefix` is that of the points' returns and errors."""
    returns = np.array([point[f"{prefix}returns"] for point in points])
    errors = np.array([point[f"{prefix}stderr"] or [0] * len(labels) for point in points])
    figure, panels = cumulant_panels(labels)
    for axes, pair in panels:
        (x, y), (across, up) = returns[:, pair].T, errors[:, pair].T
        axes.errorbar(x, y, up, across, "o", color=COLOURS[0], markersize=4, ecolor="lightgrey")
        for point, place in zip(points, returns[:, pair], strict=True):
            if "name" in point:
                axes.annotate(point["name"], place, (4, 4), textcoords="offset points")
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # or saving would move the points
    spots = []
    for axes, pair in panels:
        places = (axes.transData - figure.transFigure).transform(returns[:, pair])
        for index in range(0, len(points), -(-len(points) // _MOST_SPOTS)):
            (left, bottom), point = places[index], points[index]
            command = export_command(run_dir, point["task"])
            spots.append(Spot(left, 1 - bottom, _lines(point, labels, prefix), command))
    return figure, spots


def with_errors(point: Row, prefix: str) -> list[str]:
    returns, errors = point[f"{prefix}returns"], point[f"{prefix}stderr"]
    if errors is None:
        return [f"{each:.4g}" for each in returns]
    return [f"{each:.4g} ± {error:.2g}" for each, error in zip(returns, errors, strict=True)]


def _lines(point: Row, labels: list[str], prefix: str) -> list[str]:
    title = f"{point.get('name', 'task')} {task_name(point['task'])}"
    pairs = zip(labels, with_errors(point, prefix), strict=True)
    return [title, *(f"{label}: {text}" for label, text in pairs)]
