"""One swept parameter, in W&B's words."""

import contextlib
import math
from decimal import Decimal
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from sfdist.base.errors import suggestion
from sfdist.config.values import Section

_DIGITS = 6  # of a draw, since it names a folder
_MOST_GRID_POINTS = 10_000
_RANGE, _BELL = {"min", "max"}, {"mu", "sigma"}
_CONTINUOUS = {
    "uniform": _RANGE,
    "log_uniform": _RANGE,
    "log_uniform_values": _RANGE,
    "normal": _BELL,
    "log_normal": _BELL,
    "beta": {"a", "b"},
}
_FIELDS = {
    "constant": {"value"},
    "categorical": {"values", "probabilities"},
    "int_uniform": _RANGE,
    "inv_log_uniform": _RANGE,
    "inv_log_uniform_values": _RANGE,
    **_CONTINUOUS,
    **{f"q_{name}": fields | {"q"} for name, fields in _CONTINUOUS.items()},
}
_OPTIONAL = {"probabilities", "q", "mu", "sigma", "a", "b"}


def _as_typed(value: Any) -> Any:
    """An integer stays one, as that decides the distribution."""
    for kind in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError):
            return kind(value)
    return value


Number = Annotated[int | float, BeforeValidator(_as_typed)]
Above0 = Annotated[Number, Field(gt=0)]


class Parameter(Section):
    distribution: str | None = None
    value: Any = None
    values: list[Any] = Field(default=[], min_length=1)
    probabilities: list[Annotated[float, Field(ge=0)]] | None = None
    min: Number = 0
    max: Number = 0
    mu: Number = 0
    sigma: Above0 = 1
    a: Above0 = 1
    b: Above0 = 1
    q: Above0 = 1

    @property
    def kind(self) -> str:
        given = self.model_fields_set
        if self.distribution or not given & _RANGE:
            return self.distribution or ("constant" if "value" in given else "categorical")
        return "int_uniform" if type(self.min) is type(self.max) is int else "uniform"

    @model_validator(mode="after")
    def _fields_suit_the_kind(self) -> Self:
        kind, given = self.kind, self.model_fields_set - {"distribution"}
        if kind not in _FIELDS:
            raise ValueError(f"no distribution is called {kind}.{suggestion(kind, _FIELDS)}")
        if extra := given - _FIELDS[kind]:
            raise ValueError(f"{kind} takes no {' or '.join(sorted(extra))}")
        if missing := _FIELDS[kind] - _OPTIONAL - given:
            raise ValueError(f"{kind} needs {' and '.join(sorted(missing))}")
        if self.min > self.max:
            raise ValueError(f"min, {self.min}, is above max, {self.max}")
        if kind.endswith("_values") and self.min <= 0:
            raise ValueError(f"{kind} needs a min above 0")
        if kind == "int_uniform" and (self.min % 1 or self.max % 1):
            raise ValueError("int_uniform needs a whole min and max")
        if (chances := self.probabilities) is not None and (
            len(chances) != len(self.values) or not math.isclose(sum(chances), 1, rel_tol=1e-3)
        ):
            raise ValueError("probabilities must be one for each value, and sum to 1")
        return self

    @property
    def doubt(self) -> str | None:
        if self.kind.endswith("log_uniform") and 0 < self.min < self.max < 1:
            return f"the min and max of {self.kind} are exponents; {self.kind}_values takes values"
        return None

    def grid(self) -> list[Any] | None:
        """Every value, or None if there are too many."""
        if self.kind in ("constant", "categorical"):
            return self.values or [self.value]
        steps = round((self.max - self.min) / self.q, 9)  # 0.3 / 0.1 is just under 3
        if self.kind not in ("int_uniform", "q_uniform") or steps >= _MOST_GRID_POINTS:
            return None
        return [self._multiple(count, self.min) for count in range(int(steps) + 1)]

    def draw(self, rng: np.random.Generator) -> Any:
        if self.kind in ("constant", "categorical"):
            values = self.values or [self.value]
            chances = np.array(self.probabilities or np.ones(len(values)))
            return values[rng.choice(len(values), p=chances / chances.sum())]
        if self.kind == "int_uniform":
            return int(rng.integers(int(self.min), int(self.max), endpoint=True))
        exact = self._draw_real(self.kind.removeprefix("q_"), rng)
        if self.kind.startswith("q_"):
            return self._multiple(round(exact / self.q))
        short = float(f"{exact:.{_DIGITS}g}")
        return (
            short if (self.min <= short <= self.max) == (self.min <= exact <= self.max) else exact
        )

    def _draw_real(self, kind: str, rng: np.random.Generator) -> float:
        draws: dict[str, Any] = {
            "uniform": lambda: rng.uniform(self.min, self.max),
            "log_uniform": lambda: np.exp(rng.uniform(self.min, self.max)),
            "inv_log_uniform": lambda: np.exp(-rng.uniform(self.min, self.max)),
            "log_uniform_values": lambda: np.exp(rng.uniform(*np.log([self.min, self.max]))),
            "normal": lambda: rng.normal(self.mu, self.sigma),
            "log_normal": lambda: rng.lognormal(self.mu, self.sigma),
            "beta": lambda: rng.beta(self.a, self.b),
        }
        # log(1 / x) is uniform exactly when log(x) is.
        return float(draws[kind.replace("inv_log_uniform_values", "log_uniform_values")]())

    def _multiple(self, count: int, start: float = 0) -> float:
        """3 times 0.1 is to be 0.3."""
        exact = Decimal(str(start)) + count * Decimal(str(self.q))
        return int(exact) if isinstance(self.q, int) and not start % 1 else float(exact)
