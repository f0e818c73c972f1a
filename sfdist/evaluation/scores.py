"""From played episodes to the metrics that docs/metrics.md defines."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sfdist.agent.inference import TaskFit
from sfdist.config.schema import CandidateChoice
from sfdist.data.transitions import Transitions
from sfdist.envs.optima import Optima
from sfdist.evaluation.front import Front, TradeOffs
from sfdist.tracking.names import CURVES

_ROUNDING = 1e-4  # of the largest optimum; fronts are often float32, or typed with few digits
_NEGLIGIBLE = 1e-9  # of the largest optimum; a ratio to less than this means nothing


@dataclass(frozen=True)
class Played:
    """The episodes of one choice of candidates, each array [tasks, episodes]."""

    discounted: np.ndarray
    undiscounted: np.ndarray
    predicted: np.ndarray  # GPI's value at the first observation
    cumulants: np.ndarray  # discounted, with a last axis for the components
    totals: np.ndarray  # the same with no discount
    succeeded: np.ndarray  # NaN unless the environment posed the task

    @classmethod
    def unknown(cls, shape: tuple[int, int], dim: int) -> "Played":
        discounted, undiscounted, predicted, succeeded = np.full((4, *shape), np.nan)
        cumulants, totals = np.full((2, *shape, dim), np.nan)
        return cls(discounted, undiscounted, predicted, cumulants, totals, succeeded)

    def of_tasks(self, chosen: np.ndarray) -> "Played":
        return Played(*(each[chosen] for each in vars(self).values()))

    def first(self, episodes: int) -> "Played":
        return Played(*(each[:, :episodes] for each in vars(self).values()))


@dataclass(frozen=True)
class Evaluation:
    snapshot_steps: int
    tasks: list[Any]  # their labels
    optima: Optima
    played: dict[CandidateChoice, Played]
    default_choice: CandidateChoice
    psi_errors: dict[str, float] = field(default_factory=dict)
    fits: list[TaskFit] = field(default_factory=list)  # for each task, if `w` was inferred
    labelled: Transitions | None = None  # the steps that it was inferred from; only at the end
    is_random: bool = True  # False if no two episodes of a task can differ
    failure: str | None = None  # why the agent seems not to have learned; only at the end
    notes: list[str] = field(default_factory=list)
    exact_gpi: np.ndarray | None = None  # [tasks], the returns of GPI over exact training policies
    front: Front | None = None  # None if the tasks trace none
    curve_episodes: int = 1  # of each task, which every evaluation of a run plays
    doubts: list[str] = field(default_factory=list)
    time_limit: int | None = None
    names: tuple[str, ...] = ()
    cumulant_names: tuple[str, ...] = ()
    trade_offs: TradeOffs | None = None  # the front's, and those in its gaps; only at the end
    validation: float | None = None  # the mean return of the episodes that choose the best agent

    def metrics(self) -> dict[str, float]:
        """Those under `curve/` are of the same episodes at every age, so they can be compared."""
        count, front = self.curve_episodes, self.front
        played = {choice: each.first(count) for choice, each in self.played.items()}
        front = front and replace(front, cumulants=front.cumulants[:, :count])
        early = replace(self, played=played, front=front)._metrics()
        curve = {name.replace("eval/", "curve/"): value for name, value in early.items()}
        return self._metrics() | {name: curve[name] for name in CURVES if name in curve}

    def _metrics(self) -> dict[str, float]:
        """The agent's own choice of candidates as `eval/`, and each as `eval/CHOICE/`."""
        row: dict[str, float] = {
            "snapshot_steps": self.snapshot_steps,
            "eval/episodes": self.played[self.default_choice].discounted.shape[1],
        }
        if not np.isnan(self.optima.values).any():
            row["eval/optimum"] = float(self.optima.values.mean())
            if self.optima.source == "approximate front" or self._front_is_beaten():
                row["eval/optimum_is_approximate"] = 1
        if self.validation is not None:
            row["validation/return"] = self.validation
        if self.failure:
            row["eval/did_not_learn"] = 1
        if self.fits:
            explained = np.array([fit.explained for fit in self.fits])
            row["eval/unrewarded_tasks"] = int(np.isnan(explained).sum())
            if not np.isnan(explained).all():
                row["eval/explained"] = float(np.nanmean(explained))
        for choice, played in self.played.items():
            for name, value in scores(played, self.optima.values, self.optima.are_costs).items():
                row[f"eval/{choice}/{name}"] = value
                if choice == self.default_choice:
                    row[f"eval/{name}"] = value
        if self.front:
            row |= self.front.metrics(np.array(self.tasks))
        return row | self.psi_errors

    def task_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "index": index,
                "task": task,
                "candidates": choice,
                "return": float(played.discounted[index].mean()),
                "undiscounted_return": float(played.undiscounted[index].mean()),
                "predicted_value": _known(played.predicted[index].mean()),
                "optimum": _known(optimum),
                "cumulant_returns": played.cumulants[index].mean(0).tolist(),
                "undiscounted_cumulant_returns": played.totals[index].mean(0).tolist(),
            }
            | ({"name": self.names[index]} if self.names else {})
            | _success_rate(played.succeeded[index])
            | self._front_column(index, choice)
            | (_fit_columns(self.fits[index]) if self.fits else {})
            | ({} if self.exact_gpi is None else {"exact_gpi_return": float(self.exact_gpi[index])})
            for choice, played in self.played.items()
            for index, (task, optimum) in enumerate(
                zip(self.tasks, self.optima.values, strict=True)
            )
        ]

    def summary(self) -> dict[str, Any]:
        found: dict[str, Any] = {"candidates": self.default_choice, "tasks": self.task_rows()}
        found = self._metrics() | {"time_limit": self.time_limit} | found
        if self.front:
            found["front"] = self.front.points.tolist()
        if self.trade_offs:
            found["front_points"] = self.trade_offs.points(self.names)
        if self.cumulant_names:
            found["cumulant_names"] = list(self.cumulant_names)
        return (
            found
            | {"notes": self._notes(found) + self.notes}
            | {"warnings": self._warnings() + self.doubts}
        )

    def _front_column(self, index: int, choice: CandidateChoice) -> dict[str, Any]:
        if self.front is None:
            return {}
        is_own = choice == self.default_choice
        return {"front_returns": self.front.returns[index].tolist() if is_own else None}

    def _front_is_beaten(self) -> bool:
        """By more than rounding and, in a random environment, by more than four standard errors."""
        optimum = self.optima.values
        for played in self.played.values() if self.optima.source == "front" else ():
            returns, (tasks, episodes) = played.discounted, played.discounted.shape
            excess, rounding = returns.mean(1) - optimum, _ROUNDING * np.abs(optimum).max()
            noise = np.sqrt(returns.var(1, ddof=1).mean() / episodes) if episodes > 1 else None
            if not self.is_random and not (noise and noise > rounding):
                is_beaten = excess.max() > rounding
            elif noise is None:  # the spread between tasks stands in for that between episodes
                is_beaten = tasks > 9 and excess.mean() > rounding + 4 * excess.std() / tasks**0.5
            else:
                # Equal returns may hide a rare failure, but hardly one in more than 5 of so many.
                unseen = 5 * np.abs(returns).mean() / returns.size * (noise <= rounding)
                is_beaten = excess.mean() > rounding + unseen + 4 * noise / tasks**0.5
            if is_beaten:
                return True
        return False

    def _notes(self, metrics: dict[str, Any]) -> list[str]:
        """Why there is no score, or why it is no share of a true optimum."""
        notes = self.front.notes("eval/hypervolume" in metrics) if self.front else []
        if unknown := int(np.isnan(self.optima.values).sum()):
            why = self.optima.gap
            return [f"No score, as {unknown} task(s) have no known optimum: {why}.", *notes]
        if "eval/score" not in metrics:
            notes += ["No score, as the mean optimum is not positive. Read the regret instead."]
        if "eval/optimum_is_approximate" in metrics:
            is_known = self.optima.source == "approximate front"
            why = "it lists only some routes" if is_known else "the agent beats it"
            notes += [
                f"The environment's front is approximate, as {why}. The true optimum may be higher."
            ]
        return notes

    def _warnings(self) -> list[str]:
        doubts = enumerate(fit.doubt for fit in self.fits)
        found = [f"task {index}, {self.tasks[index]}: {doubt}" for index, doubt in doubts if doubt]
        return [f"the agent seems not to have learned, as {self.failure}"] * bool(
            self.failure
        ) + found


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _success_rate(succeeded: np.ndarray) -> dict[str, Any]:
    return {} if np.isnan(succeeded).any() else {"success_rate": succeeded.mean()}


def _fit_columns(fit: TaskFit) -> dict[str, Any]:
    return {"w": fit.w.tolist(), "explained": _known(fit.explained)}


def scores(played: Played, optimum: np.ndarray, are_costs: bool = False) -> dict[str, float]:
    returns = played.discounted.mean(1)
    gap = played.predicted.mean(1) - returns
    found = {"return": returns.mean(), "undiscounted_return": played.undiscounted.mean()}
    found |= _success_rate(played.succeeded)
    if not np.isnan(gap).any():
        found |= {"value_gap": gap.mean(), "value_error": np.abs(gap).mean()}
    tasks, episodes = played.discounted.shape
    if episodes > 1:  # shifted, so that equal episodes give exactly zero
        variance = (played.discounted - played.discounted[:, :1]).var(axis=1, ddof=1).mean()
        found["return_stderr"] = np.sqrt(variance / (tasks * episodes))
    if not np.isnan(optimum).any():
        regret = optimum - returns
        found |= {"regret": regret.mean(), "worst_regret": regret.max()}
        found["worst_task"] = regret.argmax()
        negligible = _NEGLIGIBLE * np.abs(optimum).max()
        if are_costs and (returns < 0).all() and optimum.mean() < 0:
            found["score"] = optimum.mean() / returns.mean()
            # A task that needs no action has no cost, and any ratio to that means nothing.
            found["worst_score"] = (optimum / returns)[optimum < -negligible].min()
        elif optimum.mean() > negligible:
            can_gain = optimum > negligible
            found["score"] = returns.mean() / optimum.mean()
            found["worst_score"] = (returns[can_gain] / optimum[can_gain]).min()
    return {name: value.item() for name, value in found.items()}
