"""A finite MDP with vector features. Every array has the action as its first axis."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sfdist.base.errors import InputError

Matrix = Any  # a numpy array or a scipy CSR array

_ROW_SUM_TOLERANCE = 1e-5  # float32 rounding passes; a typed 0.333 does not
_NEGATIVE_ROUNDING = 1e-7  # as 1 - p - q may leave


class FiniteMDP:
    """An episode ends by entering a state that leads only to itself and has zero features.

    transitions: [A, S, S], or one sparse [S, S] matrix for each action
    features: the expected phi(s, a) as [A, S, d]; rewards [A, S] count as one feature
    start: the distribution [S] of the first state, by default uniform over those not terminal
    """

    def __init__(
        self,
        transitions: ArrayLike | Sequence[sparse.sparray],
        features: ArrayLike,
        gamma: float,
        start: ArrayLike | None = None,
    ) -> None:
        if not 0 <= gamma <= 1:
            raise InputError(f"gamma must lie in [0, 1], not {gamma}")
        self.gamma = float(gamma)
        self.transitions: list[Matrix] = _checked_transitions(transitions)
        self.num_actions, self.num_states = len(self.transitions), self.transitions[0].shape[0]
        self.features = _checked_features(features, (self.num_actions, self.num_states))
        self.start = self._checked_start(start)

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.transitions[0])

    @cached_property
    def is_terminal(self) -> np.ndarray:
        stays = np.all([matrix.diagonal() >= 1 - 1e-15 for matrix in self.transitions], axis=0)
        return stays & ~self.features.any(axis=(0, 2))

    def rewards(self, w: ArrayLike | None = None) -> np.ndarray:
        """w . phi as [A, S]. With a single feature, `w` may be left out."""
        return self.features @ self.checked_task(w)

    def checked_task(self, w: ArrayLike | None) -> np.ndarray:
        weights = np.ones(1) if w is None else np.asarray(w, dtype=np.float64)
        if weights.shape != self.features.shape[2:] or not np.isfinite(weights).all():
            raise InputError(
                f"w must have one finite weight for each of {self.features.shape[2]} features"
            )
        return weights

    def fit_task(self, rewards: ArrayLike) -> np.ndarray:
        """The w whose w . phi is nearest to rewards [A, S], by least squares."""
        target = _checked_features(rewards, (self.num_actions, self.num_states))
        if target.shape[2] != 1:
            raise InputError(f"rewards must have shape {target.shape[:2]}, not {target.shape}")
        return np.linalg.lstsq(self.features.reshape(target.size, -1), target.ravel())[0]

    def with_gamma(self, gamma: float) -> "FiniteMDP":
        return FiniteMDP(self.transitions, self.features, gamma, self.start)

    def expect_next(self, values: np.ndarray) -> np.ndarray:
        """P^a values for every action: [S, ...] -> [A, S, ...]."""
        return np.stack([matrix @ values for matrix in self.transitions])

    def _checked_start(self, start: ArrayLike | None) -> np.ndarray:
        if start is None:
            live = ~self.is_terminal | self.is_terminal.all()
            return live / live.sum()
        chances = _numbers(start, "start")
        if chances.shape != (self.num_states,):
            raise InputError(f"start must have shape ({self.num_states},), not {chances.shape}")
        return as_distributions(chances[None], "start")[0]


def as_distributions(rows: Matrix, name: str) -> Matrix:
    """The rows, rid of rounding. The first that is no distribution is named."""
    sums = rows.sum(axis=1)
    faults = {
        "holds a NaN or infinity": ~np.isfinite(sums),
        "holds a negative probability": (rows < -_NEGATIVE_ROUNDING).sum(axis=1) > 0,
        "sums to {sum:.7g}, not to 1": np.abs(sums - 1) > _ROW_SUM_TOLERANCE,
    }
    for row in np.flatnonzero(np.any(list(faults.values()), axis=0))[:1]:
        fault = next(text for text, where in faults.items() if where[row])
        raise InputError(f"{name.format(row=row)} {fault.format(sum=sums[row])}")
    if (rows < 0).sum():
        rows = rows * (rows > 0)
        sums = rows.sum(axis=1)
    return sparse.diags_array(1 / sums) @ rows if sparse.issparse(rows) else rows / sums[:, None]


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of real numbers") from None


def _checked_transitions(transitions: Any) -> list[Matrix]:
    if isinstance(transitions, Sequence) and any(map(sparse.issparse, transitions)):
        matrices = [sparse.csr_array(matrix, dtype=np.float64) for matrix in transitions]
        shapes = {(len(matrices), *matrix.shape) for matrix in matrices}
    else:
        matrices = _numbers(transitions, "transitions")  # type: ignore[assignment]
        shapes = {np.shape(matrices)}
    for shape in shapes:
        if len(shapes) > 1 or len(shape) != 3 or shape[1] != shape[2] or 0 in shape:
            raise InputError(
                "transitions must have shape [actions, states, states], "
                f"not {' and '.join(map(str, sorted(shapes)))}"
            )
    return [
        as_distributions(matrix, f"transitions[{action}, {{row}}] (action {action}, state {{row}})")
        for action, matrix in enumerate(matrices)
    ]


def _checked_features(features: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    array = _numbers(features, "rewards").copy()
    name = "features" if array.ndim == 3 else "rewards"
    if array.ndim > 3 or array.shape[:2] != shape or not array.size:
        raise InputError(
            f"{name} must have [actions, states] = {shape} as its first axes to match transitions, "
            f"but its shape is {array.shape}"
        )
    array = array.reshape(*shape, -1)
    for action, state, _ in np.argwhere(~np.isfinite(array))[:1]:
        raise InputError(
            f"{name}[{action}, {state}] (action {action}, state {state}) is NaN or infinite"
        )
    return array
