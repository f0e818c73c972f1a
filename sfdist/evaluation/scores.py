"""From played episodes to the figures that docs/metrics.md defines."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from sfdist.agent.saved import Snapshot
from sfdist.config.schema import CandidateChoice

_NEGLIGIBLE = 1e-9  # of the largest optimum; a ratio to less than this means nothing


@dataclass(frozen=True)
class Played:
    """The episodes of one choice of candidates, each array [tasks, episodes]."""

    discounted: np.ndarray
    undiscounted: np.ndarray
    predicted: np.ndarray  # GPI's value at the first observation


@dataclass(frozen=True)
class Evaluation:
    snapshot_steps: int
    tasks: np.ndarray
    optimum: np.ndarray  # [tasks], NaN where unknown
    played: dict[CandidateChoice, Played]
    default_choice: CandidateChoice
    psi_errors: dict[str, float] = field(default_factory=dict)

    def metrics(self) -> dict[str, float]:
        """The agent's own choice of candidates as `eval/`, and each as `eval/CHOICE/`."""
        row: dict[str, float] = {
            "snapshot_steps": self.snapshot_steps,
            "eval/episodes": self.played[self.default_choice].discounted.shape[1],
        }
        if not np.isnan(self.optimum).any():
            row["eval/optimum"] = float(self.optimum.mean())
        for choice, played in self.played.items():
            for name, value in figures(played, self.optimum).items():
                row[f"eval/{choice}/{name}"] = value
                if choice == self.default_choice:
                    row[f"eval/{name}"] = value
        return row | self.psi_errors

    def task_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "index": index,
                "task": task.tolist(),
                "candidates": choice,
                "return": float(played.discounted[index].mean()),
                "undiscounted_return": float(played.undiscounted[index].mean()),
                "predicted_value": float(played.predicted[index].mean()),
                "optimum": None if np.isnan(optimum) else float(optimum),
            }
            for choice, played in self.played.items()
            for index, (task, optimum) in enumerate(zip(self.tasks, self.optimum, strict=True))
        ]

    def summary(self) -> dict[str, Any]:
        return self.metrics() | {"candidates": self.default_choice, "tasks": self.task_rows()}


class Evaluator(Protocol):
    def evaluate(self, snapshot: Snapshot, final: bool) -> Evaluation:
        """Play every episode if `final`, else the first of each task."""


def figures(played: Played, optimum: np.ndarray) -> dict[str, float]:
    returns = played.discounted.mean(1)
    gap = played.predicted.mean(1) - returns
    found = {
        "return": returns.mean(),
        "undiscounted_return": played.undiscounted.mean(),
        "value_gap": gap.mean(),
        "value_error": np.abs(gap).mean(),
    }
    tasks, episodes = played.discounted.shape
    if episodes > 1:  # shifted, so that equal episodes give exactly zero
        variance = (played.discounted - played.discounted[:, :1]).var(axis=1, ddof=1).mean()
        found["return_stderr"] = np.sqrt(variance / (tasks * episodes))
    if not np.isnan(optimum).any():
        regret = optimum - returns
        found |= {"regret": regret.mean(), "worst_regret": regret.max()}
        found["worst_task"] = regret.argmax()
        negligible = _NEGLIGIBLE * np.abs(optimum).max()
        if optimum.mean() > negligible:
            can_gain = optimum > negligible
            found["score"] = returns.mean() / optimum.mean()
            found["worst_score"] = (returns[can_gain] / optimum[can_gain]).min()
    return {name: value.item() for name, value in found.items()}
