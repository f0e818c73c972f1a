"""Figures against time, and settings side by side."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sfdist.config.schema import CANDIDATE_CHOICES
from sfdist.reports import canvas
from sfdist.reports.canvas import COLOURS
from sfdist.reports.ranking import Standing, standing
from sfdist.reports.statistics import aligned, interquartile_mean, interval
from sfdist.reports.study import Run


def run_curves(run: Run, metrics: dict[str, str], unit: str, command: str) -> Figure | None:
    """`metrics` gives each line's name and its metric."""
    curves = {name: curve for name, metric in metrics.items() if (curve := run.curve(metric)).size}
    if not curves:
        return None
    figure, (axes,) = canvas.canvas()
    for curve, colour in zip(curves.values(), COLOURS, strict=False):
        axes.plot(*curve, color=colour, marker="o" if curve.shape[1] < 30 else "", markersize=4)
    _finish(figure, axes, list(curves), unit, command)
    return figure


def setting_curves(standings: Sequence[Standing], command: str) -> Figure | None:
    """Each seed thinly, and their interquartile mean with its interval."""
    figure, (axes,) = canvas.canvas()
    for each, colour in zip(standings, COLOURS, strict=False):
        curves = [curve for run in each.runs if (curve := run.curve(each.metric)).size]
        for curve in curves:
            marker = "." if curve.shape[1] == 1 else ""
            axes.plot(*curve, color=colour, linewidth=0.6, alpha=0.35, marker=marker)
        if curves:
            steps, values = aligned(curves)
            marker = "o" if len(steps) == 1 else ""
            axes.plot(steps, interquartile_mean(values), color=colour, linewidth=2, marker=marker)
            axes.fill_between(steps, *interval(values), color=colour, alpha=0.15, linewidth=0)
    if not axes.lines:
        return None
    _finish(figure, axes, [each.setting for each in standings], standings[0].metric, command)
    return figure


def intervals(standings: Sequence[Standing]) -> Figure | None:
    if not any(each.counted for each in standings):
        return None
    figure, axes = _rows(standings)
    for row, (each, colour) in enumerate(zip(standings, COLOURS, strict=False)):
        axes.plot(each.values, [row] * len(each.values), "|", color=colour, markersize=12)
        _mark(axes, row, each, colour)
    canvas.label_metric(axes.xaxis, standings[0].metric)
    return figure


def candidates(standings: Sequence[Standing], name: str) -> Figure | None:
    """`name` is a metric of each choice, such as score."""
    figure, axes = _rows(standings)
    for row, each in enumerate(standings):
        for place, choice in enumerate(CANDIDATE_CHOICES):
            of_choice = standing(each.setting, each.runs, f"eval/{choice}/{name}")
            _mark(axes, row + 0.22 * (place - 1), of_choice, COLOURS[place])
    if not axes.lines:
        return None
    canvas.label_metric(axes.xaxis, name)
    canvas.legend(figure, CANDIDATE_CHOICES)
    return figure


def _rows(standings: Sequence[Standing]) -> tuple[Figure, Axes]:
    lines = max(len(each.setting) // 30 + 1 for each in standings)
    figure, (axes,) = canvas.canvas(width=6, height=1.6 + max(0.45, 0.2 * lines) * len(standings))
    canvas.label_rows(axes, [each.setting for each in standings])
    return figure, axes


def _mark(axes: Axes, row: float, each: Standing, colour: str) -> None:
    if ends := each.interval:
        axes.plot(ends, [row, row], color=colour, linewidth=6, alpha=0.3, solid_capstyle="butt")
    if each.mean is not None:
        axes.plot(each.mean, row, "o", color=colour)


def _finish(figure: Figure, axes: Axes, names: list[str], metric: str, command: str) -> None:
    canvas.label_metric(axes.yaxis, metric)
    canvas.label_steps(axes, command)
    if metric.endswith("loss") and any(np.max(line.get_ydata(), initial=0) for line in axes.lines):
        canvas.use_logarithm(axes)
    canvas.legend(figure, names)
