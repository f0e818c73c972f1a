"""The paper's Figures 1, 3 and 4, for any MDP."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sfdist.reports.plots import use_logarithm

_POLICIES = {"optimal": "optimal", "uniform": "uniform", "half_greedy": "0.5-greedy"}
_CHANGES = {"same": "Same partition", "moved": "One state moved"}
_SMALLEST_SHOWN = 1e-16  # a logarithmic axis has no zero
_MOST_BORDERS = 30


def features(before: np.ndarray, after: np.ndarray, blocks: np.ndarray) -> Figure:
    """Phi with its states sorted by true block, so that good features are flat within each."""
    figure, order = _figure(), blocks.argsort(kind="stable")
    borders = np.bincount(blocks).cumsum()[:-1] - 0.5
    for axes, phi, title in zip(
        figure.subplots(1, 2), (before, after), ("Before", "After"), strict=True
    ):
        image = axes.imshow(phi[order], aspect="auto", interpolation="nearest")
        for border in borders if len(borders) <= _MOST_BORDERS else ():
            axes.axhline(border, color="white", linewidth=1)
        axes.set(title=title, xlabel="feature", ylabel="states, sorted by true block")
        axes.locator_params(integer=True, min_n_ticks=1)
        figure.colorbar(image)
    return figure


def value_errors(rows: Sequence[Mapping[str, float]]) -> Figure:
    figure = _figure()
    axes, updates = figure.subplots(), [row["updates"] for row in rows]

    def series(name: str) -> np.ndarray:
        return np.maximum([row.get(name, np.nan) for row in rows], _SMALLEST_SHOWN)

    for name, label in _POLICIES.items():
        axes.plot(updates, series(f"value_error/{name}"), ".-", markersize=4, label=label)
    bound = np.fmax.reduce([series(f"policy_bound/{name}") for name in _POLICIES])
    axes.plot(updates, bound, "kv--", markersize=4, label="bound, where it applies")
    axes.set(xlabel="updates", ylabel="value error in the worst state")
    use_logarithm(axes)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def transfer(trials: Sequence[Mapping[str, Any]]) -> Figure:
    figure = _figure()
    for axes, (change, title) in zip(figure.subplots(1, 2), _CHANGES.items(), strict=True):
        chosen = [trial for trial in trials if trial["partition"] == change]
        errors = [[t[name] for t in chosen if t[name] is not None] for name in _POLICIES]
        labels = [
            label if len(found) == len(chosen) else f"{label}\n{len(chosen) - len(found)} diverged"
            for label, found in zip(_POLICIES.values(), errors, strict=True)
        ]
        axes.boxplot(errors, tick_labels=labels)
        axes.yaxis.set_major_formatter("{x:.3g}")  # not a small common factor in the corner
        axes.set(title=title, ylabel="value error in the worst state")
    return figure


def _figure() -> Figure:
    return Figure(figsize=(7.5, 3.4), dpi=100, layout="constrained")
