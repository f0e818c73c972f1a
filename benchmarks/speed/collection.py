"""How fast whole runs on Ray collect. Rates are over the second half of a run.

`batch` and `driver` also run another checkout, which `git worktree add FOLDER COMMIT` makes. It
runs with this Python, so install any package that it needs.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

import sfdist
from benchmarks import exact
from benchmarks.common import ROOT, metrics, parser, run
from benchmarks.results import Table

QUIET = "evaluation.every_steps=1e12", "evaluation.num_tasks=1", "evaluation.episodes=1"
POINTS = "env.id=points:Points-v0", "replay.samples_per_insert=0.25", "wandb.mode=disabled"


def slope(times, values):
    """Over the second half. Work arrives in bursts, so a difference would be noisy."""
    return np.polyfit(times[len(times) // 2 :], values[len(times) // 2 :], 1)[0]


def rate_and_load(checkout, steps, *settings):
    """The steps a second, and the driver's CPU seconds for each step."""
    paths = {"PYTHONPATH": os.pathsep.join([str(checkout), str(ROOT / "benchmarks")])}
    with tempfile.TemporaryDirectory() as folder:
        words = sys.executable, "launch/usfa.py", *POINTS, *QUIET, *settings
        words += f"total_steps={steps}", f"run_dir={folder}"
        used = {}
        with psutil.Popen(words, cwd=checkout, env=os.environ | paths, stdout=sys.stderr) as driver:
            while driver.poll() is None:
                rows = metrics(folder) if Path(folder, "metrics.jsonl").exists() else []
                if rows and rows[-1]["env_steps"] < steps:
                    used.setdefault(rows[-1]["env_steps"], sum(driver.cpu_times()[:2]))
                psutil.wait_procs([driver], timeout=0.5)
        rows = [row for row in metrics(folder) if row["env_steps"] < steps]
    rate = slope([row["wall_s"] for row in rows], [row["env_steps"] for row in rows])
    return rate, slope(list(used), list(used.values()))


def theirs(asked):
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=asked.other)
    return f"At `{commit.decode().strip()}`"


def batch(asked):
    """A checkout that takes no batch plays as many single copies."""
    table = Table("batch", "Copies", "Steps a second", theirs(asked), "Ratio")
    ours, _ = rate_and_load(ROOT, 6_000_000, "collectors.envs=1024")
    other, _ = rate_and_load(asked.other, 1_000_000, "collectors.envs=1024")
    table.row("1,024", f"{ours:,.0f}", f"{other:,.0f}", f"{ours / other:.1f}")


def driver(asked):
    """With the default 32 single copies, in a run long enough for calls of full size."""
    table = Table("driver", "Share of a core for each 100,000 steps a second", theirs(asked))
    _, ours = rate_and_load(ROOT, 1_200_000, "env.batched=false")
    _, other = rate_and_load(asked.other, 1_200_000)
    table.row(f"{1e5 * ours:.1%}", f"{1e5 * other:.1%}")


def slow(asked):
    """The orchard with a step that sleeps 5 ms. Its score is exact."""
    headings = "Collectors", "Score", "Seconds of training", "The learner is idle"
    table = Table("slow-steps", *headings, seeds=[asked.seed])
    for count in asked.collectors:
        with tempfile.TemporaryDirectory() as folder:
            own = f"collectors.count={count}", "collectors.cpus=0.03", f"seed={asked.seed}"
            env = "env.id=benchmarks.envs:SlowOrchard-v0", "total_steps=100_000"
            run("train", folder, *env, *QUIET, *own)
            rows = [row for row in metrics(folder) if "learner_time/idle" in row]
            seconds = np.diff([row["wall_s"] for row in rows])
            idle = np.average([row["learner_time/idle"] for row in rows[1:]], weights=seconds)
            score = exact.orchard_score(sfdist.load(folder))
        table.row(count, f"{score:.1%}", f"{rows[-1]['wall_s']:.0f}", f"{idle:.0%}")


if __name__ == "__main__":
    words = parser(__doc__, batch, driver, slow)
    words.add_argument("--other", type=Path, help="the other checkout")
    words.add_argument("--collectors", nargs="+", type=int, default=[32, 1])
    words.add_argument("--seed", type=int, default=1)
    asked = words.parse_args()
    for part in asked.parts:
        part(asked)
