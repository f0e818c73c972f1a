"""Several learners, large batches and large replays. Run it on an otherwise idle machine.

rows        rows replayed a second by one and by two one-core learners, from a data set
orchard     the exact score of two learners on the orchard
batches     what a batch of 2,048 scores, with and without rates that follow it
checkpoint  how long a replay of ten million rows takes to save, after a minute's new rows
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import sfdist
from benchmarks import exact, measured
from benchmarks.common import ROOT, metrics, parser, run
from benchmarks.results import Table, listed
from sfdist.jobs.collect import collect
from sfdist.storage import checkpoint as checkpoints
from sfdist.training.plan import Plan

QUIET = "evaluation.every_steps=1e9", "evaluation.episodes=1"
WIDE = "network.hidden=[256, 256, 256]", "learner.batch_size=2048"
STEPS_A_MINUTE = 1_000_000  # more than any run here collects


def rows_a_second(data, *settings):
    """Over the last three quarters of a run."""
    with tempfile.TemporaryDirectory() as run_dir:
        run("train", run_dir, f"data.path={data}", *WIDE, *QUIET, *settings)
        lines = [line for line in metrics(run_dir) if "system/updates_per_s" in line]
    first, last = lines[len(lines) // 4], lines[-1]
    return 2048 * (last["updates"] - first["updates"]) / (last["wall_s"] - first["wall_s"])


def rows(asked):
    headings = "Seed", "Rows a second of one learner", "Of two", "Ratio"
    table = Table("two-learners", *headings, seeds=asked.seeds)
    with tempfile.TemporaryDirectory() as folder:
        collect("four-room", [f"out={folder}/data", "steps=50_000"])
        for seed in asked.seeds:
            settings = f"{folder}/data", "total_updates=800", f"seed={seed}", *asked.set
            one, two = (rows_a_second(*settings, f"learner.count={n}") for n in (1, 2))
            table.row(seed, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}")


def orchard(asked):
    table, scores = Table("two-learners-orchard", "Score of each seed", seeds=asked.seeds), []
    for seed in asked.seeds:
        with tempfile.TemporaryDirectory() as run_dir:
            settings = "env.id=orchard:Orchard-v0", "learner.count=2", "learner.cpus=0.75"
            more = f"seed={seed}", "total_steps=4e5", *QUIET, *asked.set
            summary, _ = run("train", run_dir, *settings, *more, cwd=ROOT / "examples")
            agent, tasks = sfdist.load(run_dir), [r["task"] for r in exact.own_rows(summary)]
        mdp, observations = exact.orchard_mdp(agent.gamma), exact.orchard_observations()
        scores.append(exact.agent_score(agent, mdp, observations, tasks, tasks))
    table.row(listed(scores, ".1%"))


def batches(asked):
    table = Table("large-batch", "Settings", "Score of each seed", "CPU s", seeds=asked.seeds)
    for name, preset, *settings in (
        ("The defaults, with a batch of 512", ""),
        ("`learner.batch_size=2048`", "", "learner.batch_size=2048"),
        ("The preset `large-batch`", "large-batch"),
    ):
        runs = []
        for seed in asked.seeds:
            with tempfile.TemporaryDirectory() as run_dir:
                more = f"seed={seed}", "collectors.count=0", *QUIET, *asked.set
                runs.append(measured.train(run_dir, preset, *settings, *more))
        seconds = np.median([each["cost"]["cpu_s"] for each in runs])
        table.row(name, listed((each["eval/score"] for each in runs), ".1%"), f"{seconds:.0f}")


def checkpoint(asked):
    """The learner waits for no more than this, whether it or a shard holds the replay."""
    table = Table("checkpoint", "New rows", "Seconds to save, each time", "Written")
    plan = Plan.check(
        sfdist.load_config(None, "total_steps=1e8", "replay.capacity=1e7", *asked.set)
    )
    writer, rollout = plan.shard_writer(0), plan.collector(0).collect(10_000)[0]

    def save_after(steps):
        for _ in range(steps // 10_000):
            rollout.transitions.task[0] += 1  # or equal segments would be one file
            writer.replay.add(rollout)
        before, started = set(Path(run_dir).rglob("*.npz")), time.perf_counter()
        with checkpoints.saving(Path(run_dir), 1) as draft:
            writer.save(draft)
        seconds, new = time.perf_counter() - started, set(Path(run_dir).rglob("*.npz")) - before
        return seconds, sum(path.stat().st_size for path in new)

    with tempfile.TemporaryDirectory() as run_dir:
        for steps, times in (plan.shard_capacity, 1), (STEPS_A_MINUTE, 5):
            seconds, sizes = zip(*(save_after(steps) for _ in range(times)), strict=True)
            table.row(f"{steps:,}", listed(seconds, ".2f"), f"{max(sizes) / 1e6:,.0f} MB")


if __name__ == "__main__":
    words = parser(__doc__, rows, orchard, batches, checkpoint)
    words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    for part in asked.parts:
        part(asked)
