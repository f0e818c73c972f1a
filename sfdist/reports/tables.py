"""A study's tasks by its settings, as a table for a paper in Markdown and in LaTeX."""

import re

import numpy as np

from sfdist.reports import ranking
from sfdist.reports.study import Run, Study
from sfdist.storage.ownership import MARK
from sfdist.storage.sweep_folder import Status
from sfdist.tracking.results import name_of

MARKDOWN, LATEX = "tasks.md", "tasks.tex"
_MOST_TASKS = 200  # with more, only their mean is given
_LATEX_WORDS = (
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
    | {each: "\\" + each for each in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}"}
)


def task_tables(study: Study) -> dict[str, str]:
    """By their files' names. There are none unless all the finished runs were tested alike."""
    runs = [run for run in study.runs if _has_results(run)]
    if study.is_single or len({ranking.test_of(run, is_discounted=False) for run in runs}) != 1:
        return {}
    tasks = runs[0].own_tasks()
    figure = "success_rate" if "success_rate" in tasks[0] else "undiscounted_return"
    columns = [["task", *map(name_of, tasks), "mean"]]
    for setting, all_runs in study.settings.items():
        seeds = list(filter(_has_results, all_runs))
        for choice in dict.fromkeys([seeds[0].config["gpi.candidates"], "task"] if seeds else ()):
            values = np.array([_values(run, choice, figure) for run in seeds])
            heading = f"{setting} ({choice}, {len(seeds)} of {len(all_runs)} seeds)"
            columns.append([heading, *(_cell(each, figure) for each in values.T)])
    rows = list(zip(*columns, strict=True))
    rows = rows if len(tasks) <= _MOST_TASKS else [rows[0], rows[-1]]
    caption = (
        f"The {figure.replace('_', ' ')} of each task, as the interquartile mean over the seeds "
        "with its 95% bootstrap interval."
    )
    return {MARKDOWN: _markdown(rows, caption), LATEX: _latex(rows, caption)}


def _has_results(run: Run) -> bool:
    return run.status is Status.FINISHED and "eval/return" in run.latest


def _values(run: Run, choice: str, figure: str) -> list[float]:
    """For each task, and then their mean."""
    rows = max(run.evaluations().items())[1]
    values = [row[figure] for row in rows if row["candidates"] == choice]
    return [*values, float(np.mean(values))]


def _cell(seeds: np.ndarray, figure: str) -> str:
    mean = ranking.formatted(figure, float(ranking.interquartile_mean(seeds)))
    low, high = (ranking.formatted(figure, end) for end in ranking.interval(seeds))
    return f"{mean} [{low}, {high}]" if len(seeds) > 1 else mean


def _markdown(rows: list[tuple[str, ...]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_<>|$&~]|\](?=[(\[])", r"\\\g<0>", " ".join(text.split()))

    lines = [f"| {' | '.join(map(escaped, row))} |" for row in rows]
    lines.insert(1, "|---|" + "--:|" * (len(rows[0]) - 1))
    return "\n".join([f"<!-- {MARK} -->", caption, "", *lines, ""])


def _latex(rows: list[tuple[str, ...]], caption: str) -> str:
    """It needs no package."""

    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX_WORDS))

    heading, *body, mean = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = start, r"\hline", heading, r"\hline", *body, r"\hline", mean, r"\hline"
    return "\n".join([f"% {MARK}", f"% {caption}", *lines, r"\end{tabular}", ""])
