"""From what psi expects of a task to the returns of its episodes, with the doubt that is left.

psi is discounted and errs, so it cannot be held against a limit. But policies that it finds alike
mostly are. This is a Gaussian process over its forecasts, in random Fourier features.
"""

import math
from typing import NamedTuple

import numpy as np

_WAVES, _LENGTH, _WAVES_SIZE = 256, 0.5, 0.5  # the last two in standard deviations
_JUMPS = 0.05  # of a return's spread, by which one task's policy may differ from its neighbours'
_JITTER = 1e-9


class Round(NamedTuple):
    """Episodes from shared starts."""

    tasks: np.ndarray  # their indices
    returns: np.ndarray  # [tasks, episodes, d]


class Surrogate:
    def __init__(self, forecasts: np.ndarray, rng: np.random.Generator) -> None:
        """`forecasts` [n, k] set the scale."""
        self._rng, size = rng, forecasts.shape[1]
        self._centre, spread = forecasts.mean(0), forecasts.std(0)
        self._spread = np.where(spread > 0, spread, np.inf) * math.sqrt(size)
        self._frequencies = rng.standard_normal((size, _WAVES)) / _LENGTH
        self._phases = rng.uniform(0, 2 * math.pi, _WAVES)

    def most_unlike(self, forecasts: np.ndarray, count: int) -> list[int]:
        """Each is the farthest from those before it."""
        points, chosen = self._scaled(forecasts), list[int]()
        distances = np.linalg.norm(points, axis=1)
        for _ in range(count):
            chosen.append(int(distances.argmax()))
            distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
            distances[chosen] = -1
        return chosen

    def fit(self, forecasts: np.ndarray, rounds: list[Round]) -> None:
        """Of all tasks, whether or not they were played. A round's luck is shared by its tasks."""
        self._all = self._features(forecasts)
        self._played = np.concatenate([each.tasks for each in rounds])
        means = np.concatenate([each.returns.mean(1) for each in rounds])
        self._offset, self._size = means.mean(0), rounds[0].returns.std((0, 1)) + 1e-150
        self._targets = ((means - self._offset) / self._size).T[..., None]  # [d, played, 1]
        shared, own = _variances(rounds)[..., None, None] / self._size[:, None, None] ** 2
        sizes = [len(each.tasks) for each in rounds]
        episodes = np.repeat([each.returns.shape[1] for each in rounds], sizes)
        luck = shared * _are_equal(np.arange(len(rounds)).repeat(sizes)) + own * np.eye(len(means))
        self._noise = luck / episodes + _JITTER * np.eye(len(means))
        known = self._all[self._played]
        self._kernel = known @ known.T + _JUMPS**2 * _are_equal(self._played) + self._noise

    def mean(self) -> np.ndarray:
        """[tasks, d]"""
        return self._in_units(self._fitted(self._targets))[0]

    def draws(self, count: int) -> np.ndarray:
        """[count, tasks, d]. Each is a draw from the prior, moved to fit (Wilson et al. 2020)."""
        dim, normal, played = len(self._size), self._rng.standard_normal, np.unique(self._played)
        prior = self._all @ normal((dim, self._all.shape[1], count))
        prior[:, played] += _JUMPS * normal((dim, len(played), count))
        luck = np.linalg.cholesky(self._noise) @ normal((dim, len(self._played), count))
        return self._in_units(prior + self._fitted(self._targets - prior[:, self._played] - luck))

    def _fitted(self, targets: np.ndarray) -> np.ndarray:
        """[d, played, count] -> [d, tasks, count]"""
        weights = np.linalg.solve(self._kernel, targets)
        found = self._all @ (self._all[self._played].T @ weights)
        np.add.at(found.swapaxes(0, 1), self._played, _JUMPS**2 * weights.swapaxes(0, 1))
        return found

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        return values.T * self._size + self._offset

    def _scaled(self, forecasts: np.ndarray) -> np.ndarray:
        return (forecasts - self._centre) / self._spread

    def _features(self, forecasts: np.ndarray) -> np.ndarray:
        points = self._scaled(forecasts)
        waves = np.cos(points @ self._frequencies + self._phases) * math.sqrt(2 / _WAVES)
        return np.column_stack([np.ones(len(points)), points, _WAVES_SIZE * waves])


def _are_equal(labels: np.ndarray) -> np.ndarray:
    return labels[:, None] == labels


def _variances(rounds: list[Round]) -> np.ndarray:
    """[2, d]: of the part of an episode's luck that all tasks share, and of the rest."""
    squares, degrees = [], 0
    for _, returns in rounds:
        luck = returns - returns.mean(1, keepdims=True)
        shared = luck.mean(0)
        squares.append([np.square(shared).sum(0), np.square(luck - shared).mean(0).sum(0)])
        degrees += returns.shape[1] - 1
    return np.sum(squares, axis=0) / max(degrees, 1)
