"""The closing tables of an evaluation and of Model Features."""

import math
import shlex
import statistics
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.table import Table

from sfdist.base.paths import Location
from sfdist.config.schema import CANDIDATE_CHOICES
from sfdist.tracking.console import console, say

_COLUMNS = {
    "score": ("score", ".1%"),
    "success_rate": ("success", ".0%"),
    "return": ("return", ".4g"),
    "return_stderr": ("std. error", ".2g"),
    "undiscounted_return": ("undiscounted", ".4g"),
    "value_gap": ("value gap", "+.3g"),
    "worst_regret": ("worst regret", ".3g"),
    "worst_score": ("worst score", ".1%"),
}
_TASK_COLUMNS = {
    "success_rate": ("success", ".0%"),
    "return": ("return", ".4g"),
    "undiscounted_return": ("undiscounted", ".4g"),
    "predicted_value": ("predicted", ".4g"),
    "optimum": ("optimum", ".4g"),
}
_OF_A_FRONT = "expected_utility", "max_utility_loss", "hypervolume", "cardinality", "sparsity"
_MOST_TASKS_LISTED, _MOST_CUMULANTS_LISTED = 12, 8
_BY_CUMULANT = {  # the lists in a test task's row or a front's point, and what each entry is
    "task": "weight",
    "cumulant_returns": "return",
    "undiscounted_cumulant_returns": "undiscounted_return",
    "returns": "return",
    "undiscounted_returns": "undiscounted_return",
}
_MOST_WARNINGS = 3


def show_results(summary: dict[str, Any], unit: str = "steps") -> None:
    (_show_tasks if summary["tasks"] else _show_held_out)(summary, unit)
    warnings = summary.get("warnings", [])
    for warning in warnings[:_MOST_WARNINGS]:
        say(f"Warning: {warning}.")
    if len(warnings) > _MOST_WARNINGS:
        say(f"The saved results hold {len(warnings) - _MOST_WARNINGS} more such warnings.")
    for note in summary.get("notes", []):
        say(f"Note: {note}")


def _show_held_out(summary: dict[str, Any], unit: str) -> None:
    say(f"\nAfter {summary['snapshot_steps']:,} {unit}, on the held-out episodes:")
    table = new_table("metric", "value")
    for name in (name for name in summary if name.startswith("held_out/")):
        table.add_row(name, f"{summary[name]:.4g}")
    console().print(table)


def _show_tasks(summary: dict[str, Any], unit: str) -> None:
    rows = [row for row in summary["tasks"] if row["candidates"] == summary["candidates"]]
    say(
        f"\nAfter {summary['snapshot_steps']:,} {unit}, on {len(rows)} test tasks with "
        f"{summary['eval/episodes']} episode(s) each (* marks the agent's own candidates):"
    )
    console().print(_by_candidates(summary))
    if len(rows) <= _MOST_TASKS_LISTED:
        console().print(_by_task(rows, summary["tasks"][: len(rows)]))
        if names := summary.get("cumulant_names", [])[:_MOST_CUMULANTS_LISTED]:
            say("The undiscounted return of each cumulant:")
            console().print(_by_cumulant(rows, names))
    if "eval/worst_task" in summary:
        worst = rows[summary["eval/worst_task"]]
        say(
            f"Worst task: {name_of(worst)} returns {worst['return']:.4g} "
            f"against the best known {worst['optimum']:.4g}."
        )
    if "eval/expected_utility" in summary:
        named = (name for name in _OF_A_FRONT if f"eval/{name}" in summary)
        figures = ", ".join(
            f"{name.replace('_', ' ')} {summary[f'eval/{name}']:.5g}" for name in named
        )
        say(f"The agent's front: {figures}.")
    if "eval/psi_error" in summary:
        say(
            f"psi is {summary['eval/psi_error']:.1%} from the exact psi, "
            f"and {summary['eval/worst_psi_error']:.1%} in its worst component."
        )
    if "eval/explained" in summary:
        share = summary["eval/explained"]
        say(f"w was inferred, and on average the features explain {share:.1%} of a reward.")


def _by_candidates(summary: dict[str, Any]) -> Table:
    columns = {name: form for name, form in _COLUMNS.items() if f"eval/{name}" in summary}
    if "eval/optimum_is_approximate" in summary and "score" in columns:
        columns["score"] = "score (approximate front)", ".1%"
    table = new_table("candidates", *(heading for heading, _ in columns.values()))
    for choice in (c for c in CANDIDATE_CHOICES if f"eval/{c}/return" in summary):
        found = ((summary.get(f"eval/{choice}/{name}"), f) for name, (_, f) in columns.items())
        cells = (_cell(value, form) for value, form in found)
        table.add_row(choice + " *" * (choice == summary["candidates"]), *cells)
    return table


def _by_task(rows: list[dict[str, Any]], unplanned: list[dict[str, Any]]) -> Table:
    """`unplanned` has the rows of `task`, which stand beside those of any other choice."""
    columns = {name: each for name, each in _TASK_COLUMNS.items() if name in rows[0]}
    cells = {
        heading: [_cell(row[name], form) for row in rows]
        for name, (heading, form) in columns.items()
    }
    if unplanned != rows:
        heading, form = columns[first := next(iter(columns))]
        cells[f"{heading}, candidates=task"] = [_cell(row[first], form) for row in unplanned]
    table = new_table("task", *cells)
    for row, *own in zip(rows, *cells.values(), strict=True):
        table.add_row(name_of(row), *own)
    return table


def _by_cumulant(rows: list[dict[str, Any]], names: list[str]) -> Table:
    table = new_table("task", *names)
    for row in rows:
        totals = row["undiscounted_cumulant_returns"][: len(names)]
        table.add_row(name_of(row), *(f"{each:.4g}" for each in totals))
    return table


def _cell(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def new_table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def name_of(row: dict[str, Any]) -> str:
    """Of the task in a row of results."""
    return task_name(row.get("name", row["task"]))


def task_name(task: list[float] | str) -> str:
    return task if isinstance(task, str) else f"({', '.join(f'{value:.3g}' for value in task)})"


def cumulant_labels(names: Sequence[str], count: int) -> list[str]:
    return list(names) or [f"cumulant {index}" for index in range(count)]


def named_columns(row: dict[str, Any], names: Sequence[str]) -> dict[str, float]:
    """Its lists over the cumulants, as columns such as `weight/wear`."""
    lists = (
        (kind, row[key]) for key, kind in _BY_CUMULANT.items() if isinstance(row.get(key), list)
    )
    return {f"{k}/{name}": v for k, values in lists for name, v in zip(names, values, strict=False)}


def export_command(run_dir: Location, task: list[float], *settings: str) -> str:
    weights = ", ".join(f"{each:.6g}" for each in task)
    words = "sfdist", "export", str(run_dir), f"task=[{weights}]", *settings, "out=policy.onnx"
    return shlex.join(words)


def show_model_features(summary: dict[str, Any]) -> None:
    found = "are" if summary["partition_is_exact"] else "are not"
    say(
        f"\nThe {summary['blocks']} clusters of the {summary['dim']} features {found} the "
        f"{summary['exact_blocks']} blocks of the exact bisimulation.\n"
        f"Reward error {summary['reward_error']:.3g}, successor error "
        f"{summary['successor_error']:.3g}, Theorem 2's bound {_number(summary['bound'])}."
    )
    changes = sorted({trial["partition"] for trial in summary["transfer"]}, reverse=True)
    table = new_table("policy", "value error", "its bound", *(f"transfer, {c}" for c in changes))
    for policy, error in summary["value_errors"].items():
        medians = (_median_error(summary["transfer"], change, policy) for change in changes)
        table.add_row(policy, _number(error), _number(summary["policy_bounds"][policy]), *medians)
    console().print(table)
    for note in summary["notes"]:
        say(f"Note: {note}")


def _median_error(trials: list[dict[str, Any]], change: str, policy: str) -> str:
    errors = (trial[policy] for trial in trials if trial["partition"] == change)
    return f"median {statistics.median(math.inf if e is None else e for e in errors):.3g}"


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3g}"
