"""What some steps show of an environment's rewards, in a form that adds up over rollouts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

NEVER = 1e30  # the least of nothing; JSON has no infinity
_NEARLY_ALL = 0.9
_NEAR_ZERO = 0.05  # of the mean cost


@dataclass(frozen=True)
class Tally:
    """A cost is a cumulant below zero, and a gain one above. Arrays are [cumulants].

    A step's age is its number in its episode, from one.
    """

    steps: int
    costs: np.ndarray  # how many steps had one
    paid_costs: np.ndarray  # how many of those the task turned into a reward, by a negative weight
    least_cost: np.ndarray
    total_cost: np.ndarray
    gains: np.ndarray  # how many steps had one
    first_gain: np.ndarray  # the lowest age of one
    first_ending: float  # the lowest age of a termination
    longest: int  # the highest age of any step

    @classmethod
    def of(
        cls, cumulants: np.ndarray, task: np.ndarray, terminated: np.ndarray, age: np.ndarray
    ) -> Self:
        """cumulants, task: [steps, cumulants], terminated, age: [steps]"""
        cumulants, is_cost = cumulants.astype(np.float64), cumulants < 0
        return cls(
            len(age),
            is_cost.sum(0),
            (is_cost & (task < 0)).sum(0),
            np.where(is_cost, -cumulants, NEVER).min(0),
            np.where(is_cost, -cumulants, 0).sum(0),
            (cumulants > 0).sum(0),
            np.where(cumulants > 0, age[:, None], NEVER).min(0),
            np.where(terminated, age, NEVER).min(),
            int(age.max()),
        )

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        arrays: dict[str, Any] = {k: np.array(v) for k, v in data.items() if isinstance(v, list)}
        return cls(**data | arrays)

    def plus(self, other: "Tally | None") -> Self:
        if other is None:
            return self
        return type(self)(
            self.steps + other.steps,
            self.costs + other.costs,
            self.paid_costs + other.paid_costs,
            np.minimum(self.least_cost, other.least_cost),
            self.total_cost + other.total_cost,
            self.gains + other.gains,
            np.minimum(self.first_gain, other.first_gain),
            min(self.first_ending, other.first_ending),
            max(self.longest, other.longest),
        )

    @property
    def is_running_cost(self) -> np.ndarray:
        """For each cumulant, whether nearly every step is charged, as for time or fuel."""
        return self.costs >= _NEARLY_ALL * self.steps

    @property
    def is_time_penalty(self) -> np.ndarray:
        """A running cost that no action brings near zero, so only an ending escapes it."""
        return self.is_running_cost & (self.least_cost * self.costs >= _NEAR_ZERO * self.total_cost)

    @property
    def is_flat_cost(self) -> np.ndarray:
        """A running cost that is the same whatever is done."""
        return self.is_running_cost & np.isclose(self.least_cost * self.costs, self.total_cost)
