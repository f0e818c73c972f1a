"""The `w` of a task that is known only by its rewards."""

from dataclasses import dataclass

import numpy as np

_RIDGE = 1e-5  # of each feature's summed square; given features have no noise to damp
_LITTLE_EXPLAINED = 0.25


@dataclass(frozen=True)
class TaskFit:
    w: np.ndarray
    explained: float  # the share of the reward's variance that w . phi accounts for; NaN if it is 0

    @property
    def doubt(self) -> str | None:
        if np.isnan(self.explained):
            return "every reward is zero, so w is zero and names no task"
        if self.explained < _LITTLE_EXPLAINED:
            return (
                f"the features explain only {self.explained:.0%} of the reward, "
                "so acting on w may not earn it"
            )
        return None


def fit_tasks(phi: np.ndarray, rewards: np.ndarray, is_learned: bool) -> list[TaskFit]:
    """argmin_w |phi w - r|^2 + ridge sum_k |phi_k|^2 w_k^2, with no intercept.

    phi: [rows, d], rewards: [rows, tasks]
    """
    phi = phi.astype(np.float64)
    penalty = np.diag(np.sqrt(_RIDGE * is_learned) * np.linalg.norm(phi, axis=0))
    targets = np.pad(rewards, ((0, len(penalty)), (0, 0)))
    weights = np.linalg.lstsq(np.vstack([phi, penalty]), targets)[0]
    # The fit's own freedom is discounted, or few rows would always look explained.
    spare_rows = max(len(phi) - int(np.linalg.matrix_rank(phi)), 1)
    return [
        TaskFit(w, _explained(reward, phi @ w, spare_rows))
        for w, reward in zip(weights.T, rewards.T, strict=True)
    ]


def _explained(reward: np.ndarray, fitted: np.ndarray, spare_rows: int) -> float:
    """A constant reward has no variance, so its square stands in. All zeros give NaN."""
    if not reward.any():
        return np.nan
    size = np.abs(reward).max()
    whole = np.var(reward / size) if np.ptp(reward) > 1e-6 * size else 1.0
    return max(1 - float(np.square((reward - fitted) / size).sum() / spare_rows / whole), 0.0)
