"""Zero-shot RL on dm_control's walker, by its own undiscounted returns. Each run is one process."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import exact, measured
from benchmarks.common import ROOT, parser, sweep
from benchmarks.quality.zero_shot import quietly
from benchmarks.results import Table
from sfdist.jobs.collect import collect
from sfdist.reports.study import Study

TASKS = "Stand", "Walk", "Run", "Flip", "Mean"
FB_UPDATES, REFINING_UPDATES = 30_000, 7_000


def returns(rows):
    found = [row["undiscounted_return"] for row in rows]
    return (f"{each:.0f}" for each in (*found, np.mean(found)))


def online(asked, folder):
    """The preset, which explores as it learns."""
    table = Table("walker", "Seed", *TASKS, "CPU minutes", seeds=asked.seeds)
    for seed in asked.seeds:
        settings = f"seed={seed}", "collectors.count=0", "wandb.video=false", *asked.set
        summary = measured.train(folder / f"online-{seed}", "walker", *settings)
        table.row(seed, *returns(exact.own_rows(summary)), f"{summary['cost']['cpu_s'] / 60:.1f}")


def data_set(asked, folder):
    if not (data := folder / "data").exists():
        quietly(collect, "walker", [f"out={data}", "steps=1e6", f"seed={asked.seeds[0]}"])
    return data


def refined(asked, folder):
    """An fb agent of that data set, refined for walking with no new step."""
    headings = "Seed", "Zero-shot", "Refined", "CPU minutes of refining"
    table = Table("walker-refined", *headings, seeds=asked.seeds)
    walk = "tasks.kind=fixed", "tasks.fixed=[[0, 1, 0, 0]]", f"total_updates={REFINING_UPDATES}"
    for seed in asked.seeds:
        data = f"data.path={data_set(asked, folder)}", f"total_updates={FB_UPDATES}"
        settings = f"seed={seed}", "collectors.count=0", "wandb.video=false"
        source = folder / f"fb-{seed}"
        before = measured.train(source, "walker", *settings, *data, "evaluation.every_steps=1e9")
        after = measured.train(
            folder / f"walk-{seed}", "", f"start_from={source}", *settings, *walk, *asked.set
        )
        found = exact.own_rows(before)[1]["undiscounted_return"], after["eval/undiscounted_return"]
        table.row(seed, *(f"{each:.0f}" for each in found), f"{after['cost']['cpu_s'] / 60:.1f}")


def methods(asked, folder):
    """The sweep of methods, on one data set of the first seed."""
    table = Table("walker-methods", "Method", "Seed", *TASKS, "Minutes", seeds=asked.seeds)
    settings = f"data.path={data_set(asked, folder)}", f"seeds={asked.seeds}", *asked.set
    sweep(ROOT / "configs/sweeps/walker.yaml", folder / "sweep", *settings)
    for run in Study.of_folder(folder / "sweep").runs:
        minutes = f"{run.latest['wall_s'] / 60:.1f}"
        table.row(f"`{run.config['features.kind']}`", run.seed, *returns(run.own_tasks()), minutes)


if __name__ == "__main__":
    words = parser(__doc__, online, methods, refined)
    words.add_argument("--seeds", nargs="+", type=int, default=[1])
    words.add_argument("--folder", type=Path, help="keeps the data and the runs")
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for part in asked.parts:
            part(asked, asked.folder or Path(temporary))
