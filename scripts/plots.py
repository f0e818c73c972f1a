"""The manual's plots, each from the data files of benchmarks/results/ alone."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import read
from sfdist.reports.plots import COLOURS

_LOWEST_SCORE = -0.05


def race():
    """A curve that leaves the plot is an agent that wanders and finds nothing."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    rows = figure.subplots(2, 2, sharey="row")
    for preset, panels in zip(("deep-sea-treasure", "fruit-tree"), rows, strict=True):
        for row, colour in zip(read(f"race-{preset}")["rows"], COLOURS, strict=False):
            (*places, scores), name = np.transpose(row["curve"]), row["cells"][0].split(", at")[0]
            style = {"label": name, "color": colour, "linewidth": 3 if name == "sfdist" else 1.2}
            for axes, across in zip(panels, places, strict=True):
                axes.plot(across, scores, marker=".", **style)
        for axes, across in zip(panels, ("CPU seconds", "Steps"), strict=True):
            axes.set(title=preset, xlabel=across, xscale="log")
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.yaxis.set_major_formatter("{x:.0%}")
        panels[0].set(ylabel="Score", ylim=(max(panels[0].get_ylim()[0], _LOWEST_SCORE), 1.02))
    rows[0, 1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def curves():
    figure, rows = Figure(figsize=(10, 5.5), layout="constrained"), read("curves")["rows"]
    for axes, metric in zip(figure.subplots(2, 2).flat, rows[0]["curves"], strict=True):
        for row, colour in zip(rows, COLOURS, strict=False):
            style = {"color": colour, "linewidth": 3 if row is rows[0] else 1.2}
            axes.plot(
                *np.transpose(row["curves"][metric]), label=row["cells"][0].strip("`"), **style
            )
        axes.set(title=metric, xlabel="env_steps", yscale="log" if "loss" in metric else "linear")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.locator_params("x", nbins=4)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(rows))
    return figure


PLOTS = race, curves
