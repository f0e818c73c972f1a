"""Zero-shot RL on dm_control's walker, by its own undiscounted returns."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import exact, measured
from benchmarks.common import ROOT, metrics, parser, quietly, sweep
from benchmarks.results import Table
from sfdist.jobs.collect import collect
from sfdist.reports.study import Study

TASKS = "Stand", "Walk", "Run", "Flip", "Mean"


def returns(rows):
    found = [row["undiscounted_return"] for row in rows]
    return (f"{each:.0f}" for each in (*found, np.mean(found)))


def online(asked, folder):
    """The preset, which explores as it learns, in one process."""
    table = Table("walker", "Seed", *TASKS, "CPU minutes", seeds=asked.seeds)
    for seed in asked.seeds:
        settings = f"seed={seed}", "collectors.count=0", "wandb.video=false", *asked.set
        summary = measured.train(folder / f"online-{seed}", "walker", *settings)
        table.row(seed, *returns(exact.own_rows(summary)), f"{summary['cost']['cpu_s'] / 60:.1f}")


def gpu(asked, folder):
    """Each evaluation of a run on Ray, and when it ended."""
    table = Table("walker-gpu", "Seed", "Steps", "Episodes", "Mean", "Minutes", seeds=asked.seeds)
    for seed in asked.seeds:
        settings = f"seed={seed}", "learner.device=cuda", "wandb.video=false", *asked.set
        measured.train(run_dir := folder / f"gpu-{seed}", "walker-gpu", *settings)
        for cells in evaluations(run_dir):
            table.row(seed, *cells)


def evaluations(run_dir):
    for row in metrics(run_dir):
        if mean := row.get("eval/undiscounted_return"):
            minutes = f"{row['wall_s'] / 60:.1f}"
            yield f"{row['snapshot_steps']:,}", row["eval/episodes"], f"{mean:.0f}", minutes


def data_set(asked, folder):
    if not (data := folder / "data").exists():
        quietly(collect, "walker", [f"out={data}", "steps=1e6", f"seed={asked.seeds[0]}"])
    return data


def methods(asked, folder):
    """The sweep of methods, on one data set of the first seed."""
    table = Table("walker-methods", "Method", "Seed", *TASKS, seeds=asked.seeds)
    settings = f"data.path={data_set(asked, folder)}", f"seeds={asked.seeds}", *asked.set
    sweep(ROOT / "configs/sweeps/walker.yaml", folder / "sweep", *settings)
    for run in Study.of_folder(folder / "sweep").runs:
        table.row(f"`{run.config['features.kind']}`", run.seed, *returns(run.own_tasks()))


if __name__ == "__main__":
    words = parser(__doc__, online, gpu, methods)
    words.add_argument("--seeds", nargs="+", type=int, default=[4, 5])
    words.add_argument("--folder", type=Path, help="keeps the data and the runs")
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for part in asked.parts:
            part(asked, asked.folder or Path(temporary))
