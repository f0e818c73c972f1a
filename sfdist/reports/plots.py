"""A report's plots, against time, by setting and by test task, and the style that they share."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from sfdist.config.schema import CANDIDATE_CHOICES
from sfdist.data.fronts import non_dominated
from sfdist.reports.ranking import Standing, aligned, interquartile_mean, interval, standing
from sfdist.reports.study import Row, Run
from sfdist.tracking.results import cumulant_labels

# The first seven stay apart for colour-blind readers.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#000000", "#882255", "#999933", "#777777"),
)
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "font.size": 10,
    "svg.fonttype": "none",  # text stays text, for editing
    "svg.hashsalt": "sfdist",  # the same figures give the same file
    "text.parse_math": False,
    "text.usetex": False,
}
_LABEL_WIDTH = 38
_MOST_PAIRS = 3


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # the browser has it
        yield


def canvas(columns: int = 1, width: float = 5.2, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False)[0])


def legend(figure: Figure, names: Sequence[str]) -> None:
    """Below the plot, which keeps its size. Each name has the colour of its place."""
    columns = 3 if max(map(len, names)) <= 14 else 2 if max(map(len, names)) <= 28 else 1
    labels = [textwrap.fill(name, 2 * _LABEL_WIDTH - 10) for name in names]
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-lines // columns))
    marks = [Line2D([], [], color=colour, marker="o") for colour in COLOURS[: len(names)]]
    figure.legend(marks, labels, loc="outside lower center", ncols=columns, frameon=False)


def label_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [textwrap.fill(name, _LABEL_WIDTH) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)


def label_metric(axis: Any, metric: str) -> None:
    axis.set_label_text(metric)
    axis.grid(alpha=0.25)
    if metric.endswith("score"):
        axis.set_major_formatter(PercentFormatter(1))


def label_steps(axes: Axes, clock: str) -> None:
    axes.set_xlabel("environment steps" if clock == "steps" else clock)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def use_logarithm(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")  # the default is written as mathematics
    axes.yaxis.set_minor_formatter("")


def to_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()


def run_curves(run: Run, metrics: dict[str, str], unit: str) -> Figure | None:
    """`metrics` gives each line's name and its metric."""
    curves = {name: curve for name, metric in metrics.items() if (curve := run.curve(metric)).size}
    if not curves:
        return None
    figure, (axes,) = canvas()
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        axes.plot(*curve, color=colour, marker="o" if curve.shape[1] < 30 else "", markersize=4)
        if (errors := run.errors(metrics[name])).any():
            axes.fill_between(
                curve[0], *curve[1] + [[-1], [1]] * errors, color=colour, alpha=0.15, linewidth=0
            )
    _finish(figure, axes, list(curves), unit, run.unit)
    return figure


def setting_curves(standings: Sequence[Standing], clock: str) -> Figure | None:
    """Each seed thinly, and their interquartile mean with its interval."""
    figure, (axes,) = canvas()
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
    _finish(figure, axes, [each.setting for each in standings], standings[0].metric, clock)
    return figure


def intervals(standings: Sequence[Standing]) -> Figure | None:
    if not any(each.counted for each in standings):
        return None
    figure, axes = _rows(standings)
    for row, (each, colour) in enumerate(zip(standings, COLOURS, strict=False)):
        axes.plot(each.values, [row] * len(each.values), "|", color=colour, markersize=12)
        _mark(axes, row, each, colour)
    label_metric(axes.xaxis, standings[0].metric)
    return figure


def candidates(standings: Sequence[Standing], name: str) -> Figure | None:
    """`name` is a metric of each choice, such as score."""
    figure, axes = _rows(standings)
    latest = [run.latest for each in standings for run in each.counted]
    choices = [c for c in CANDIDATE_CHOICES if any(f"eval/{c}/{name}" in each for each in latest)]
    for row, each in enumerate(standings):
        for place, choice in enumerate(choices):
            of_choice = standing(each.setting, each.runs, f"eval/{choice}/{name}")
            _mark(axes, row + 0.8 * ((place + 0.5) / len(choices) - 0.5), of_choice, COLOURS[place])
    if not axes.lines:
        return None
    label_metric(axes.xaxis, name)
    legend(figure, choices)
    return figure


def _rows(standings: Sequence[Standing]) -> tuple[Figure, Axes]:
    lines = max(len(each.setting) // 30 + 1 for each in standings)
    figure, (axes,) = canvas(width=6, height=1.6 + max(0.45, 0.2 * lines) * len(standings))
    label_rows(axes, [each.setting for each in standings])
    return figure, axes


def _mark(axes: Axes, row: float, each: Standing, colour: str) -> None:
    if ends := each.interval:
        axes.plot(ends, [row, row], color=colour, linewidth=6, alpha=0.3, solid_capstyle="butt")
    if each.mean is not None:
        axes.plot(each.mean, row, "o", color=colour)


def _finish(figure: Figure, axes: Axes, names: list[str], metric: str, clock: str) -> None:
    label_metric(axes.yaxis, metric)
    label_steps(axes, clock)
    if metric.endswith("loss") and any(np.max(line.get_ydata(), initial=0) for line in axes.lines):
        use_logarithm(axes)
    legend(figure, names)


def against_optimum(tasks: Mapping[str, Sequence[Row]]) -> Figure | None:
    """By setting. With no optimum known, against the agent's own prediction."""
    everything = [row for rows in tasks.values() for row in rows]
    column = (
        "optimum" if any(row["optimum"] is not None for row in everything) else "predicted_value"
    )
    if all(row[column] is None for row in everything):
        return None
    figure, (axes,) = canvas()
    for rows, colour in zip(tasks.values(), COLOURS, strict=False):
        points = np.array([[row[column], row["return"]] for row in rows], float).reshape(-1, 2)
        axes.plot(*points.T, "o", color=colour, markersize=4, alpha=0.6)
    ends = [f(row[column] for row in everything if row[column] is not None) for f in (min, max)]
    axes.plot(ends, ends, color="grey", linewidth=1, zorder=0)
    axes.set(xlabel=column.replace("_", " "), ylabel="return")
    if len(tasks) > 1:
        legend(figure, list(tasks))
    return figure


def task_map(rows: Sequence[Row], names: Sequence[str] = ()) -> Figure:
    """Regret over the space of tasks, or the return if any optimum is unknown."""
    values, name = np.array([row["return"] for row in rows]), "return"
    if all(row["optimum"] is not None for row in rows):
        values, name = np.array([row["optimum"] for row in rows]) - values, "regret"
    figure, (axes,) = canvas()
    if isinstance(rows[0]["task"], str) or len(rows[0]["task"]) == 1:
        axes.plot(values, "o", color=COLOURS[0], markersize=4)
        axes.set(xlabel="test task", ylabel=name)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        return figure
    x, y = _places(np.array([row["task"] for row in rows]), axes, names)
    shades = "magma_r" if name == "regret" else "viridis"
    dots = axes.scatter(x, y, c=values, cmap=shades, s=60, edgecolors="grey", linewidths=0.5)
    figure.colorbar(dots, label=name)
    return figure


def pareto(
    tasks: Mapping[str, Sequence[Row]], front: np.ndarray, names: Sequence[str]
) -> Figure | None:
    """The discounted cumulants that each task reached, two components at a time."""
    reached = {
        setting: [row["cumulant_returns"] for row in rows if "cumulant_returns" in row]
        for setting, rows in tasks.items()
    }
    dim = front.shape[1]
    if dim < 2 or not any(reached.values()):
        return None
    figure, panels = cumulant_panels(cumulant_labels(names, dim))
    for axes, pair in panels:
        axes.plot(*front[:, pair].T, "o", color="grey", fillstyle="none", markersize=9)
        for points, colour in zip(reached.values(), COLOURS, strict=False):
            chosen = np.reshape(points, (-1, dim))[:, pair]
            axes.plot(*chosen.T, "o", color=colour, markersize=4, alpha=0.7)
    if len(tasks) > 1:
        legend(figure, list(tasks))
    return figure


def fronts(by_step: Mapping[int, Sequence[Row]], names: Sequence[str]) -> Figure | None:
    """The cumulants that no other task's dominate, shaded by the agent's age."""
    reached = {
        step: non_dominated(np.array([row["front_returns"] for row in rows]))
        for step, rows in by_step.items()
    }
    if not reached:
        return None
    points = np.vstack(list(reached.values()))
    ages = np.repeat(list(reached), list(map(len, reached.values())))
    figure, panels = cumulant_panels(cumulant_labels(names, points.shape[1]))
    for axes, pair in panels:
        x, y = points[:, pair].T
        dots = axes.scatter(x, y, c=ages, s=18, cmap="viridis_r", vmin=0)
    figure.colorbar(dots, label="environment steps", format=EngFormatter(sep=""))
    return figure


def cumulant_panels(labels: Sequence[str]) -> tuple[Figure, list[tuple[Axes, tuple[int, int]]]]:
    """Each with the two cumulants that it shows."""
    dim = len(labels)
    pairs = [(0, 1), (0, 2), (1, 2)] if dim == 3 else [(i, (i + 1) % dim) for i in range(0, dim, 2)]
    pairs = pairs[:_MOST_PAIRS]
    figure, panels = canvas(len(pairs), width=max(5.2, 3.7 * len(pairs)))
    for axes, (across, up) in zip(panels, pairs, strict=True):
        axes.set(xlabel=labels[across], ylabel=labels[up])
    return figure, list(zip(panels, pairs, strict=True))


def _places(weights: np.ndarray, axes: Axes, names: Sequence[str]) -> np.ndarray:
    """[2, tasks]. Labels the axes to suit."""
    dim = weights.shape[1]
    labels = [f"weight of {name}" for name in names] or [f"weight {i}" for i in range(dim)]
    if dim == 2:
        axes.set(xlabel=labels[0], ylabel=labels[1])
        return weights.T
    if dim == 3 and (weights < 0).any():
        axes.set_xlabel(f"degrees from {labels[0]} towards {labels[1]}")
        axes.set_ylabel(f"degrees towards {labels[2]}")
        axes.set(xlim=(-190, 190), ylim=(-95, 95))
        x, y, z = weights.T
        return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    # Each weight pulls towards its own corner, which for the simplex of three loses nothing.
    angles = 2 * np.pi * np.arange(dim) / dim
    corners = np.array([np.sin(angles), np.cos(angles)])
    axes.fill(*corners, facecolor="none", edgecolor="lightgrey")
    for index, (x, y) in list(enumerate(corners.T))[:: dim // 16 + 1]:
        axes.text(
            1.12 * x, 1.12 * y, names[index] if names else f"w{index}", ha="center", va="center"
        )
    axes.set_aspect("equal")
    axes.set_axis_off()
    return corners @ (weights / np.abs(weights).sum(1, keepdims=True)).T
