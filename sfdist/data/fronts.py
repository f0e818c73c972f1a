"""The metrics of multi-objective papers, as morl-baselines defines them (Felten et al. 2023)."""

import moocore
import numpy as np

# An exact hypervolume costs about points^(objectives - 2), so it has these limits.
_MOST_POINTS = {2: 10**6, 3: 10**6, 4: 10**4, 5: 1000, 6: 300, 7: 100, 8: 60}


def non_dominated(points: np.ndarray) -> np.ndarray:
    """Each once, in order. More is better."""
    return np.unique(points[is_non_dominated(points)], axis=0)


def is_non_dominated(points: np.ndarray) -> np.ndarray:
    """Of equal points, only the first is."""
    distinct, first = np.unique(points, axis=0, return_index=True)
    is_kept = np.zeros(len(points), bool)
    is_kept[first] = [not (distinct >= each).all(1).sum() > 1 for each in distinct]
    return is_kept


def front_metrics(
    front: np.ndarray, tasks: np.ndarray, optima: np.ndarray, reference_point: np.ndarray
) -> dict[str, float]:
    """front: [points, d], non-negative tasks: [tasks, d], optima: [tasks], NaN where unknown"""
    sums = tasks.sum(1)
    utility = (tasks @ front.T).max(1) / sums  # of weights that sum to one
    gaps = np.diff(np.sort(front, axis=0), axis=0)
    found = {
        "eval/cardinality": len(front),
        "eval/expected_utility": float(utility.mean()),
        "eval/sparsity": float(np.square(gaps).sum() / max(len(gaps), 1)),
    }
    if not np.isnan(optima).any():
        found["eval/max_utility_loss"] = float((optima / sums - utility).max())
    if len(front) <= _MOST_POINTS.get(front.shape[1], 0):
        # With `maximise`, moocore negates an array that has been pickled in place.
        found["eval/hypervolume"] = moocore.hypervolume(-front, ref=-reference_point)
    return found
