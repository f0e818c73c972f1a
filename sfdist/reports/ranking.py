"""A study's settings in order of the interquartile mean over their finished seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sfdist.reports.study import Run, Study, is_number
from sfdist.storage.sweep_folder import Status, cause_of_failure
from sfdist.tracking.console import console, say
from sfdist.tracking.results import new_table

_MOST_FAILURES_LISTED = 5
APPROXIMATE = "Scores and regrets are against an approximate front, not the true optimum."
_MOST_NOTES = 5
_FEWEST_SEEDS_TO_TRUST = 5
_RESAMPLES = 2000
_MOST_CURVE_POINTS = 100


@dataclass(frozen=True)
class Standing:
    setting: str
    runs: list[Run]
    metric: str
    counted: list[Run]

    @property
    def values(self) -> list[float]:
        return [float(run.latest[self.metric]) for run in self.counted]

    @property
    def mean(self) -> float | None:
        return float(interquartile_mean(self.values)) if self.counted else None

    @property
    def interval(self) -> list[float] | None:
        return interval(self.values).tolist() if len(self.counted) > 1 else None

    @property
    def gaps(self) -> str:
        """The seeds that do not count, and why."""
        by_cause: dict[str, list[str]] = {}
        for run in (run for run in self.runs if run not in self.counted):
            cause = f"no {self.metric}" if run.status is Status.FINISHED else run.status
            by_cause.setdefault(cause, []).append(str(run.seed))
        return "; ".join(f"{cause}: seed {', '.join(seeds)}" for cause, seeds in by_cause.items())

    def cells(self) -> list[str]:
        ends = " to ".join(formatted(self.metric, end) for end in self.interval or ())
        seeds = f"{len(self.counted)} of {len(self.runs)}"
        return [self.setting, formatted(self.metric, self.mean), ends, seeds, self.gaps]


def standing(setting: str, runs: list[Run], metric: str) -> Standing:
    finished = (run for run in runs if run.status is Status.FINISHED)
    return Standing(setting, runs, metric, [r for r in finished if is_number(r.latest.get(metric))])


def rank(study: Study) -> list[Standing]:
    """A setting that lacks seeds comes after the whole ones, as those it lost may be its worst.

    Settings that were not tested alike have no ranking, and stay in the order of the study.
    """
    metric, goal = study.metric
    sign = -1 if goal == "maximize" else 1
    standings = (standing(setting, runs, metric) for setting, runs in study.settings.items())
    if not are_comparable(study):
        return list(standings)
    return sorted(standings, key=lambda s: (not s.counted, bool(s.gaps), sign * (s.mean or 0)))


def are_comparable(study: Study) -> bool:
    finished = (run for run in study.runs if run.status is Status.FINISHED)
    is_discounted = "undiscounted" not in study.metric[0]
    return len({test_of(run, is_discounted) for run in finished}) <= 1


def headings(study: Study) -> list[str]:
    return ["setting", f"IQM of {study.metric[0]}", "95% interval", "seeds", "not counted"]


def formatted(metric: str, value: float | None) -> str:
    return (
        ""
        if value is None
        else format(value, ".1%" if metric.endswith(("score", "success_rate")) else ".4g")
    )


def cautions(study: Study) -> list[str]:
    found, standings = [], rank(study)
    if study.named_metric and study.named_metric != study.metric:
        found.append(f"No run has {study.named_metric[0]}, so {study.metric[0]} is used.")
    latest = [run.latest for run in study.runs]
    if any("eval/optimum_is_approximate" in each for each in latest):
        found.append(APPROXIMATE)
    for each in standings:
        if seeds := [str(run.seed) for run in each.runs if "eval/did_not_learn" in run.latest]:
            found.append(f"{each.setting} seems not to have learned with seed {', '.join(seeds)}.")
    found += sorted({note for each in latest for note in each.get("notes", [])})[:_MOST_NOTES]
    counted = [each.counted for each in standings if each.counted]
    if not are_comparable(study):
        found.append(
            "The settings are not ranked, as their environments, discounts or test tasks differ."
        )
    elif len({repr(runs[0].config.get("env.wrappers") or []) for runs in counted}) > 1:
        found.append(
            "The settings differ in env.wrappers, which must leave the rewards as they are."
        )
    if any(1 < len(runs) < _FEWEST_SEEDS_TO_TRUST for runs in counted):
        found.append("With under five seeds, a bootstrap interval is too narrow.")
    if are_comparable(study) and any(each.counted and each.gaps for each in standings):
        found.append("Settings that lack seeds are listed last, and their means may flatter them.")
    return found


def show_ranking(study: Study) -> None:
    table = new_table(*headings(study))
    for column in table.columns:
        column.overflow = "fold"
    for each in rank(study):
        table.add_row(*each.cells())
    console().print(table)
    for caution in cautions(study):
        say(f"Note: {caution}")
    for run in [r for r in study.runs if r.status is Status.FAILED][:_MOST_FAILURES_LISTED]:
        say(f"{run.folder.name} failed: {cause_of_failure(run.folder)}")


def test_of(run: Run, is_discounted: bool = True) -> str:
    """Equal for the runs whose returns can be compared."""
    keys = "env.id", "env.kwargs", "env.cumulants", "mdp", *["gamma"] * is_discounted
    settings = {key: value for key, value in run.config.items() if key.startswith(keys) and value}
    limit = run.latest.get("time_limit", run.config.get("env.max_episode_steps"))
    return repr((sorted(settings.items()), limit, [row["task"] for row in run.own_tasks()]))


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """Over the first axis. A quarter, rounded down, is left out at each end."""
    ordered = np.sort(values, axis=0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(0)


def interval(values: ArrayLike) -> np.ndarray:
    """The 95% interval [2, ...] of that mean, from resampling the first axis."""
    ordered = np.sort(values, axis=0)  # so that the order of the seeds changes nothing
    drawn = np.random.default_rng(0).integers(len(ordered), size=(len(ordered), _RESAMPLES))
    return np.quantile(interquartile_mean(ordered[drawn]), [0.025, 0.975], axis=0)


def aligned(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The steps that every curve spans, and each curve there as [curves, steps].

    Beyond them the mean would be over the seeds that were left, and jump.
    """
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    steps = np.unique(np.concatenate([steps for steps, _ in curves]))
    steps = steps[(first <= steps) & (steps <= last)]
    if len(steps) > _MOST_CURVE_POINTS:
        steps = np.linspace(first, last, _MOST_CURVE_POINTS)
    return steps, np.array([np.interp(steps, *curve) for curve in curves])
