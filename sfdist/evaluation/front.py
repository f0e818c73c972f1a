"""The trade-offs that an agent reaches, and the weights that may lie in the gaps between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from sfdist.data.fronts import front_metrics, is_non_dominated, non_dominated

_NEAREST_END = 0.2  # of the way between two weights, so that a gap is halved in a few tries


def standard_error(returns: np.ndarray) -> np.ndarray | None:
    """Over the episodes of [..., episodes, d]. They are shifted, so that equal ones give zero."""
    if (episodes := returns.shape[-2]) == 1:
        return None
    return (returns - returns[..., :1, :]).std(-2, ddof=1) / np.sqrt(episodes)


@dataclass(frozen=True)
class TradeOffs:
    """Tasks that were played from the same starts."""

    tasks: np.ndarray  # [tasks, d]
    discounted: np.ndarray  # [tasks, episodes, d]
    undiscounted: np.ndarray

    def joined(self, other: "TradeOffs") -> "TradeOffs":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return TradeOffs(*map(np.concatenate, pairs))

    def points(self, names: tuple[str, ...]) -> list[dict[str, Any]]:
        """Those that no other dominates, with or without the discount. The first have `names`."""
        kinds = {"": self.discounted, "undiscounted_": self.undiscounted}
        is_kept = np.any([is_non_dominated(each.mean(1)) for each in kinds.values()], axis=0)
        found = []
        for index in sorted(np.flatnonzero(is_kept), key=lambda i: self.discounted[i, :, 0].mean()):
            point: dict[str, Any] = {"name": names[index]} if index < len(names) else {}
            point["task"] = self.tasks[index].tolist()
            for prefix, returns in kinds.items():
                errors = standard_error(returns[index])
                point[f"{prefix}returns"] = returns[index].mean(0).tolist()
                point[f"{prefix}stderr"] = None if errors is None else errors.tolist()
            found.append(point)
        return found

    def gap_fillers(self, count: int) -> np.ndarray:
        """Up to so many new tasks, between the neighbours whose returns lie farthest apart.

        Each is where the two policies are worth the same, which is a corner weight of GPI-LS.
        """
        weights, returns = self.tasks / self.tasks.sum(1, keepdims=True), self.discounted.mean(1)
        tree, dim = KDTree(weights), weights.shape[1]
        first = np.arange(len(weights)).repeat(neighbours := min(4 * dim, len(weights)))
        second = np.ravel(tree.query(weights, neighbours)[1])
        first, second = np.unique(np.sort([first, second], axis=0), axis=1)
        start, way = weights[first], weights[second] - weights[first]
        change = returns[second] - returns[first]
        is_open = tree.query(start + way / 2)[0] > 0.499 * np.linalg.norm(way, axis=1)
        gaps = is_open * np.linalg.norm(change / (np.ptp(returns, axis=0) + 1e-300), axis=1)
        widest = np.argsort(-gaps, kind="stable")[: min(count, np.count_nonzero(gaps))]
        start, way, change = start[widest], way[widest], change[widest]
        slope = (way * change).sum(1)
        share = np.divide(-(start * change).sum(1), slope, np.full(len(way), 0.5), where=slope > 0)
        return start + share.clip(_NEAREST_END, 1 - _NEAREST_END)[:, None] * way


@dataclass(frozen=True)
class Front:
    cumulants: np.ndarray  # [tasks, episodes, d], discounted, from starts that all the tasks share
    optima: np.ndarray  # [tasks], from the same starts; NaN where unknown
    reference_point: np.ndarray

    @cached_property
    def returns(self) -> np.ndarray:
        return self.cumulants.mean(1)

    @cached_property
    def points(self) -> np.ndarray:
        return non_dominated(self.returns)

    def metrics(self, tasks: np.ndarray) -> dict[str, float]:
        found = front_metrics(self.points, tasks, self.optima, self.reference_point)
        if (episodes := self.cumulants.shape[1]) > 1:
            weights = tasks / tasks.sum(1, keepdims=True)
            best = (weights @ self.returns.T).argmax(1)
            utilities = np.einsum("ted,td->e", self.cumulants[best], weights) / len(tasks)
            spread = (utilities - utilities[0]).std(ddof=1)
            found["eval/expected_utility_stderr"] = float(spread / np.sqrt(episodes))
        return found

    def notes(self, has_hypervolume: bool) -> list[str]:
        count, beyond = len(self.points), (self.points <= self.reference_point).any(1).sum()
        if not has_hypervolume:
            return [
                f"No hypervolume, as {count:,} points of so many cumulants would take too long."
            ]
        corner = np.minimum(self.points.min(0), self.reference_point)
        return [
            f"The hypervolume leaves out {beyond} of the front's {count} points, which do not beat "
            f"evaluation.reference_point={self.reference_point.tolist()!s:.200} in every cumulant. "
            f"To count them all, set it below {corner.round(3).tolist()!s:.200}."
        ] * bool(beyond)
