"""Finds the task whose policy does best within limits. psi proposes, and episodes decide."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sfdist.agent.policy import unit
from sfdist.evaluation.front import standard_error
from sfdist.evaluation.surrogate import Round, Surrogate

_ROUNDS, _TASKS_IN_ROUND, _LEADERS, _VARIATIONS = 6, 16, 8, 256
_SCREENING_SHARE = 0.05  # of the episodes of the report, as are the shares below
_RACES = (16, 0.2), (8, 0.4)  # each with its tasks and its share
_FINAL_MARGINS, _FINAL_SHARE = (0.5, 1.5, 3, 4), 0.8  # in standard deviations of the surrogate
_DRAWS_FOR_DOUBT = 64
_MARGIN = 1  # standard errors by which the choice should keep to each limit
_ROUNDING = 1e-6  # of a limit, as cumulants are often float32

# From tasks [n, d], a name for their shared starts and a count, to returns [n, episodes, d].
Play = Callable[[np.ndarray, str, int], np.ndarray]
Forecast = Callable[[np.ndarray], np.ndarray]  # from tasks to what psi expects of each, [n, k]


@dataclass(frozen=True)
class Aim:
    """Of the cumulants' undiscounted returns. Where there is no limit, it is infinite."""

    maximise: np.ndarray
    at_least: np.ndarray
    at_most: np.ndarray

    def misses(self, returns: np.ndarray, margin: np.ndarray | float = 0) -> np.ndarray:
        """By how much each return [..., d] is beyond its limits, once they are drawn in."""
        beyond = np.maximum(self.at_least - returns, returns - self.at_most) + margin
        return np.where(beyond > _ROUNDING * np.abs(returns), beyond, 0)

    def order(
        self, returns: np.ndarray, units: np.ndarray, margin: np.ndarray | float
    ) -> np.ndarray:
        """Those within the limits, best first, and then the others, nearest first."""
        return np.lexsort((-returns @ self.maximise, (self.misses(returns, margin) / units).sum(1)))


class Search:
    def __init__(
        self, aim: Aim, play: Play, forecast: Forecast, episodes: int, rng: np.random.Generator
    ) -> None:
        self._aim, self._play, self._forecast = aim, play, forecast
        self._episodes, self._rng = episodes, rng

    def best_of(self, proposals: np.ndarray) -> tuple[np.ndarray, bool]:
        """Or of the tasks between them. It also says whether that one kept to the limits."""
        self._tasks, self._rounds = unit(proposals), list[Round]()
        self._forecasts = self._forecast(self._tasks)
        self._surrogate = Surrogate(self._forecasts, self._rng)
        first = self._surrogate.most_unlike(self._forecasts, 2 * _TASKS_IN_ROUND)
        self._play_round(first, _SCREENING_SHARE)
        self._units = self._rounds[0].returns.std((0, 1)) + 1e-150
        for _ in range(_ROUNDS):
            unplayed = np.setdiff1d(self._with_variations(), self._played())
            draws = self._surrogate.draws(_TASKS_IN_ROUND)
            self._play_round(self._winners(draws, unplayed), _SCREENING_SHARE)
        for count, share in _RACES:
            every = self._with_variations()
            self._play_round(self._winners(self._surrogate.draws(count), every), share)
        self._play_round(self._finalists(), _FINAL_SHARE)
        return self._choice()

    def _with_variations(self) -> np.ndarray:
        """Adds tasks near the best so far, and returns the indices of all."""
        leaders = self._winners(self._surrogate.draws(_LEADERS), self._played())
        self._tasks = np.vstack([self._tasks, varied := self._varied(self._tasks[leaders])])
        self._forecasts = np.vstack([self._forecasts, self._forecast(varied)])
        self._surrogate.fit(self._forecasts, self._rounds)
        return np.arange(len(self._tasks))

    def _finalists(self) -> list[int]:
        """Each lies farther within the limits than the last. The safest has been played before."""
        every, means = self._with_variations(), self._surrogate.mean()
        doubt, found = self._doubt(), list[int]()
        for margin in _FINAL_MARGINS:
            offered = self._played() if margin == _FINAL_MARGINS[-1] else every
            offered = np.setdiff1d(offered, found)
            order = self._aim.order(means[offered], self._units, margin * doubt[offered])
            found.append(int(offered[order[0]]))
        return found

    def _play_round(self, chosen: list[int], share: float) -> None:
        count = max(math.ceil(share * self._episodes), min(self._episodes, 2))
        returns = self._play(self._tasks[chosen], f"round {len(self._rounds)}", count)
        self._rounds.append(Round(np.array(chosen), returns))
        self._surrogate.fit(self._forecasts, self._rounds)

    def _played(self) -> np.ndarray:
        return np.unique(np.concatenate([each.tasks for each in self._rounds]))

    def _winners(self, draws: np.ndarray, offered: np.ndarray) -> list[int]:
        """Thompson sampling: the best of each draw of the returns that is not yet taken."""
        found = list[int]()
        for draw in draws:
            order = offered[self._aim.order(draw[offered], self._units, 0)]
            found.append(next(index for index in order.tolist() if index not in found))
        return found

    def _choice(self) -> tuple[np.ndarray, bool]:
        """The best finalist with a margin, if any has one, and that its own episodes allow."""
        finalists, returns = self._rounds[-1]
        means, doubt = self._surrogate.mean()[finalists], self._doubt()[finalists]
        own = returns.mean(1)
        is_allowed = ~self._aim.misses(own, -_MARGIN * _errors(returns)).any(1)
        for margin in _MARGIN * doubt, 0:
            if (is_within := is_allowed & ~self._aim.misses(means, margin).any(1)).any():
                gains = np.where(is_within, own @ self._aim.maximise, -np.inf)
                return self._tasks[finalists[gains.argmax()]], True
        nearest = self._aim.order(own, self._units, 0)[0]
        return self._tasks[finalists[nearest]], not self._aim.misses(own[nearest]).any()

    def _doubt(self) -> np.ndarray:
        return self._surrogate.draws(_DRAWS_FOR_DOUBT).std(0)

    def _varied(self, tasks: np.ndarray) -> np.ndarray:
        """Between two of them, with each weight scaled a little or a lot. No sign is new."""
        rng = self._rng
        first, second = rng.choice(tasks, (2, _VARIATIONS))
        between = first + rng.random((_VARIATIONS, 1)) ** 2 * (second - first)
        spread = rng.choice([0.05, 0.2, 0.8], (_VARIATIONS, 1))
        return unit(between * np.exp(spread * rng.standard_normal(between.shape)))


def _errors(returns: np.ndarray) -> np.ndarray:
    errors = standard_error(returns)
    return np.zeros_like(returns[..., 0, :]) if errors is None else errors
