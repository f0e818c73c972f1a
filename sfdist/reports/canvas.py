"""What every plot shares."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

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


def label_steps(axes: Axes, command: str) -> None:
    axes.set_xlabel("environment steps" if command == "train" else "updates")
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
