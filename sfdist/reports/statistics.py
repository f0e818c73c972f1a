"""The interquartile mean over seeds, with a percentile bootstrap interval."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2000
_MOST_CURVE_POINTS = 100


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """Over the first axis. A quarter, rounded down, is left out at each end."""
    ordered = np.sort(values, axis=0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(0)


def interval(values: ArrayLike) -> np.ndarray:
    """The 95% interval [2, ...] of that mean, from resampling the first axis."""
    ordered = np.sort(values, axis=0)  # so that the order of the seeds changes nothing
    drawn = np.random.default_rng(0).integers(len(ordered), size=(len(ordered), _RESAMPLES))
    return np.quantile(interquartile_mean(ordered[drawn]), [0.025, 0.975], axis=0)


def aligned(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The steps that every curve spans, and each curve there as [curves, steps].

    Beyond them the mean would be over the seeds that were left, and jump.
    """
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    steps = np.unique(np.concatenate([steps for steps, _ in curves]))
    steps = steps[(first <= steps) & (steps <= last)]
    if len(steps) > _MOST_CURVE_POINTS:
        steps = np.linspace(first, last, _MOST_CURVE_POINTS)
    return steps, np.array([np.interp(steps, *curve) for curve in curves])
