"""Figures with a point for each test task."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sfdist.reports import canvas
from sfdist.reports.canvas import COLOURS
from sfdist.reports.study import Row

_MOST_PAIRS = 3


def against_optimum(tasks: Mapping[str, Sequence[Row]]) -> Figure | None:
    """By setting. With no optimum known, against the agent's own prediction."""
    everything = [row for rows in tasks.values() for row in rows]
    if not everything:
        return None
    column = (
        "optimum" if any(row["optimum"] is not None for row in everything) else "predicted_value"
    )
    figure, (axes,) = canvas.canvas()
    for rows, colour in zip(tasks.values(), COLOURS, strict=False):
        points = np.array([[row[column], row["return"]] for row in rows], float).reshape(-1, 2)
        axes.plot(*points.T, "o", color=colour, markersize=4, alpha=0.6)
    ends = [f(row[column] for row in everything if row[column] is not None) for f in (min, max)]
    axes.plot(ends, ends, color="grey", linewidth=1, zorder=0)
    axes.set(xlabel=column.replace("_", " "), ylabel="return")
    if len(tasks) > 1:
        canvas.legend(figure, list(tasks))
    return figure


def task_map(rows: Sequence[Row]) -> Figure:
    """Regret over the space of tasks, or the return if any optimum is unknown."""
    values, name = np.array([row["return"] for row in rows]), "return"
    if all(row["optimum"] is not None for row in rows):
        values, name = np.array([row["optimum"] for row in rows]) - values, "regret"
    figure, (axes,) = canvas.canvas()
    if isinstance(rows[0]["task"], str) or len(rows[0]["task"]) == 1:
        axes.plot(values, "o", color=COLOURS[0], markersize=4)
        axes.set(xlabel="test task", ylabel=name)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        return figure
    x, y = _places(np.array([row["task"] for row in rows]), axes)
    shades = "magma_r" if name == "regret" else "viridis"
    dots = axes.scatter(x, y, c=values, cmap=shades, s=60, edgecolors="grey", linewidths=0.5)
    figure.colorbar(dots, label=name)
    return figure


def pareto(tasks: Mapping[str, Sequence[Row]], front: np.ndarray) -> Figure | None:
    """The discounted cumulants that each task reached, two components at a time."""
    reached = {
        setting: [row["cumulant_returns"] for row in rows if "cumulant_returns" in row]
        for setting, rows in tasks.items()
    }
    dim = front.shape[1]
    if dim < 2 or not any(reached.values()):
        return None
    pairs = [(0, 1), (0, 2), (1, 2)] if dim == 3 else [(i, (i + 1) % dim) for i in range(0, dim, 2)]
    pairs = pairs[:_MOST_PAIRS]
    figure, panels = canvas.canvas(len(pairs), width=max(5.2, 3.5 * len(pairs)))
    for axes, pair in zip(panels, pairs, strict=True):
        axes.plot(*front[:, pair].T, "o", color="grey", fillstyle="none", markersize=9)
        for points, colour in zip(reached.values(), COLOURS, strict=False):
            chosen = np.reshape(points, (-1, dim))[:, pair]
            axes.plot(*chosen.T, "o", color=colour, markersize=4, alpha=0.7)
        axes.set(xlabel=f"cumulant {pair[0]}", ylabel=f"cumulant {pair[1]}")
    if len(tasks) > 1:
        canvas.legend(figure, list(tasks))
    return figure


def _places(weights: np.ndarray, axes: Axes) -> np.ndarray:
    """[2, tasks]. Labels the axes to suit."""
    dim = weights.shape[1]
    if dim == 2:
        axes.set(xlabel="weight 0", ylabel="weight 1")
        return weights.T
    if dim == 3 and (weights < 0).any():
        axes.set(xlabel="degrees from weight 0 towards weight 1", ylabel="degrees towards weight 2")
        axes.set(xlim=(-190, 190), ylim=(-95, 95))
        x, y, z = weights.T
        return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    # Each weight pulls towards its own corner, which for the simplex of three loses nothing.
    angles = 2 * np.pi * np.arange(dim) / dim
    corners = np.array([np.sin(angles), np.cos(angles)])
    axes.fill(*corners, facecolor="none", edgecolor="lightgrey")
    for index, (x, y) in list(enumerate(corners.T))[:: dim // 16 + 1]:
        axes.text(1.12 * x, 1.12 * y, f"w{index}", ha="center", va="center")
    axes.set_aspect("equal")
    axes.set_axis_off()
    return corners @ (weights / np.abs(weights).sum(1, keepdims=True)).T
