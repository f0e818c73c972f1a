"""What a report shows, for one run and for many."""

import os
from dataclasses import dataclass, field
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure

from sfdist.config.schema import CANDIDATE_CHOICES
from sfdist.reports import model_features, plots, ranking, transfer
from sfdist.reports.front import Spot, front_plot, with_errors
from sfdist.reports.plots import COLOURS
from sfdist.reports.study import Row, Run, Study, is_number
from sfdist.storage import run_folder
from sfdist.storage.sweep_folder import Status, cause_of_failure
from sfdist.tracking.results import cumulant_labels, name_of, named_columns

_CANDIDATE_COLUMNS = ("score", "return", "undiscounted_return", "value_gap", "worst_regret")
_LOSSES = {
    "vector": "learner/vector_loss",
    "value": "learner/value_loss",
    "features": "features/loss",
}
_HELD_OUT = _LOSSES | {f"held-out {n}": f"held_out/{n}_loss" for n in ("vector", "value")}
_TASK_COLUMNS = ("return", "undiscounted_return", "predicted_value", "optimum")
_TASKS_CAPTION = "A point for each test task. On the grey line, the two are equal."
_FRONT_CAPTION = (
    "The trade-offs that the last agent reached, with a standard error either side. "
    "Point at one for its weights, and the command that exports its policy."
)
_PARETO_CAPTION = "Rings are the environment's front, and dots what the agent reached for a task."


@dataclass(frozen=True)
class Plot:
    name: str  # of its file
    title: str
    caption: str
    figure: Figure | None  # None while there is nothing to draw
    spots: list[Spot] = field(default_factory=list)


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    links: list[str | None] = field(default_factory=list)  # for each row's first cell


@dataclass(frozen=True)
class Contents:
    subtitle: str
    cautions: list[str]
    lead: Table
    plots: list[Plot]
    details: list[Table]


def of_run(study: Study) -> Contents:
    (run,) = study.runs
    reached = max(map(run_folder.clock_of, run.rows()), default=0)
    cautions = list(run.latest.get("warnings", []) + run.latest.get("notes", []))
    cautions += [ranking.APPROXIMATE] * ("eval/optimum_is_approximate" in run.latest)
    if run.status is Status.FAILED:
        cautions.append(cause_of_failure(run.folder))
    settings = Table("Settings", ["key", "value"], [[k, str(v)] for k, v in run.config.items()])
    if study.command != "train":
        subtitle = f"Model Features of {run.config['mdp']}, seed {run.seed}: {run.status}"
        return Contents(subtitle, cautions, _results(run), _model_feature_plots(run), [settings])
    subtitle = (
        f"{run.config.get('data.path') or run.config['env.id']}, seed {run.seed}: {run.status}, "
        f"at {reached:,} of {run.config[f'total_{run.unit}']:,} {run.unit}"
    )
    if not run.config["env.id"]:
        losses = plots.run_curves(run, _HELD_OUT, "loss")
        plot = Plot("losses", "Losses", "Over replayed steps, and over held-out episodes.", losses)
        return Contents(subtitle, cautions, _results(run), [plot], [settings])
    name, tasks = study.metric[0].removeprefix("eval/"), run.own_tasks()
    by_choice: dict[str, str] = {choice: f"eval/{choice}/{name}" for choice in CANDIDATE_CHOICES}
    drawn = [
        _front(run, "undiscounted_front", "The front, with no discount", "undiscounted_"),
        _front(run, "front", "The front, discounted", ""),
        Plot(
            "learning",
            "Learning",
            "With each choice of candidates, on the same one or two episodes of each test task. "
            "A band is a standard error either side.",
            plots.run_curves(run, by_choice, name),
        ),
        Plot(
            "losses",
            "Losses",
            "Over replayed steps.",
            plots.run_curves(run, _LOSSES, "loss"),
        ),
        *_task_plots([run], {run.setting: tasks}),
        Plot(
            "fronts",
            "The agent's front over training",
            "The discounted cumulants of the test tasks that no other task's dominate. "
            "The last agent's are means over more episodes, so they owe less to luck.",
            plots.fronts(_with_fronts(run), run.cumulant_names),
        ),
        Plot(
            "task_map",
            "Over the task space",
            "Each test task, placed by its weights where it has them.",
            plots.task_map(tasks, run.cumulant_names) if tasks else None,
        ),
    ]
    details = [_by_point(run), _by_task(tasks, run.cumulant_names), settings]
    return Contents(subtitle, cautions, _by_candidates(run), drawn, details)


def of_many(study: Study) -> Contents:
    standings, cautions = ranking.rank(study), ranking.cautions(study)
    shown = standings[: len(COLOURS)]
    if len(shown) < len(standings):
        cautions.append(f"The plots show the first {len(shown)} settings, and the CSV all of them.")
    finished = sum(run.status is Status.FINISHED for run in study.runs)
    name = "score" if study.metric[0].endswith("score") else "return"
    compared = transfer.comparisons(study)
    drawn = [
        Plot(
            "distance",
            "Away from the training tasks",
            "Seeds' interquartile mean and interval, in each band that has something to gain.",
            transfer.by_distance(compared),
        ),
        Plot(
            "learning",
            "Learning",
            "Each seed thinly; their interquartile mean and its interval as far as all have come.",
            plots.setting_curves(shown, study.unit),
        ),
        Plot(
            "settings",
            "At the end",
            "The interquartile mean, its 95% bootstrap interval, and a tick for each seed.",
            plots.intervals(shown),
        ),
        Plot(
            "candidates",
            "Candidates",
            "The same, with each choice of the policies that GPI maximises over.",
            plots.candidates(shown, name),
        ),
        *_task_plots(
            [run for each in shown for run in each.counted],
            {s.setting: [row for run in s.counted for row in run.own_tasks()] for s in shown},
        ),
    ]
    far = Table(
        f"Test tasks {transfer.FAR} degrees or more from every training task",
        ["environment", "setting", "IQM of score", "95% interval", "as a share of"],
        transfer.far_rows(compared),
    )
    return Contents(
        f"{len(standings)} setting(s); {finished} of {len(study.runs)} runs finished",
        cautions,
        Table("Settings over their seeds", ranking.headings(study), [s.cells() for s in standings]),
        drawn,
        [far] * bool(far.rows) + [_by_run(study)],
    )


def _front(run: Run, name: str, title: str, prefix: str) -> Plot:
    if not (points := run.latest.get("front_points")):
        return Plot(name, title, _FRONT_CAPTION, None)
    labels = cumulant_labels(run.cumulant_names, len(points[0]["task"]))
    return Plot(name, title, _FRONT_CAPTION, *front_plot(points, labels, prefix, run.folder))


def _with_fronts(run: Run) -> dict[int, list[Row]]:
    """A run that an older release began has none at first."""
    found = run.own_evaluations().items()
    return {step: rows for step, rows in found if rows and "front_returns" in rows[0]}


def _task_plots(runs: list[Run], tasks: dict[str, list[Row]]) -> list[Plot]:
    """A front is drawn only if all the runs share it."""
    paths = [run.folder / run_folder.FRONT for run in runs]
    fronts = [run_folder.read_json(path) if path.exists() else None for path in paths]
    is_shared = fronts and fronts[0] and fronts.count(fronts[0]) == len(fronts)
    front = np.array(fronts[0]) if is_shared else None
    pareto = None if front is None else plots.pareto(tasks, front, runs[0].cumulant_names)
    return [
        Plot("tasks", "Task by task", _TASKS_CAPTION, plots.against_optimum(tasks)),
        Plot("pareto", "Pareto front", _PARETO_CAPTION, pareto),
    ]


def _model_feature_plots(run: Run) -> list[Plot]:
    rows, trials = run.rows(), run.latest.get("transfer")
    loss = plots.run_curves(run, {"loss": "loss"}, "loss")
    errors = model_features.value_errors(rows) if rows else None
    refitted = model_features.transfer(trials) if trials else None
    return [
        Plot("learning", "Learning", "The error of rewards and successor features.", loss),
        Plot("value_errors", "Value errors", "Of three policies, and their bound.", errors),
        Plot("transfer", "Transfer", "The features refitted to random MDPs.", refitted),
    ]


def _results(run: Run) -> Table:
    numbers = {name: value for name, value in run.latest.items() if is_number(value)}
    rows = [
        [k, str(v) if isinstance(v, int) else ranking.formatted(k, v)] for k, v in numbers.items()
    ]
    return Table("Results", ["metric", "value"], rows)


def _by_candidates(run: Run) -> Table:
    latest, own = run.latest, run.config["gpi.candidates"]
    names = [name for name in _CANDIDATE_COLUMNS if f"eval/{name}" in latest]
    rows = [
        [choice + " (the agent's own)" * (choice == own)]
        + [ranking.formatted(name, latest.get(f"eval/{choice}/{name}")) for name in names]
        for choice in CANDIDATE_CHOICES
        if f"eval/{choice}/return" in latest
    ]
    title = f"Candidates compared, after {latest.get('snapshot_steps', 0):,} {run.unit}"
    return Table(title, ["candidates", *(name.replace("_", " ") for name in names)], rows)


def _by_point(run: Run) -> Table:
    points = run.latest.get("front_points", [])
    labels = cumulant_labels(run.cumulant_names, len(points[0]["task"])) if points else []
    rows = [[name_of(point), *with_errors(point, "undiscounted_")] for point in points]
    return Table("The front's points, with no discount", ["task", *labels], rows)


def _by_task(tasks: list[Row], names: list[str]) -> Table:
    named = [f"undiscounted_return/{name}" for name in names]
    columns, rows = [*_TASK_COLUMNS, *named], [row | named_columns(row, names) for row in tasks]
    cells = [[name_of(row), *(ranking.formatted(c, row.get(c)) for c in columns)] for row in rows]
    headings = [*(name.replace("_", " ") for name in _TASK_COLUMNS), *names]
    return Table("Test tasks", ["task", *headings], cells)


def _by_run(study: Study) -> Table:
    metric, rows, links = study.metric[0], [], []
    for run in study.runs:
        age = run.latest.get("snapshot_steps", run.latest.get("updates"))
        cause = f": {cause_of_failure(run.folder)}" if run.status is Status.FAILED else ""
        value = run.latest.get(metric)
        last = [ranking.formatted(metric, value), f"{age:,}"] if is_number(value) else ["", ""]
        rows.append([run.folder.name, run.status + cause, *last])
        page = run.folder / "report.html"
        is_linked = type(page) is type(study.folder) and page.exists()  # both local, or both on S3
        links.append(quote(os.path.relpath(str(page), str(study.folder))) if is_linked else None)
    return Table("Runs", ["run", "status", f"last {metric}", "at step"], rows, links)
