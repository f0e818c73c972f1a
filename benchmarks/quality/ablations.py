"""What each part of the method is worth: a preset with that one part changed, over three seeds.

Each run is one process, and one runs on each core.
"""

import contextlib
import io
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import mo_gymnasium
import numpy as np
import psutil

import sfdist
from benchmarks.common import parser
from benchmarks.results import Table
from sfdist.data.actions import DiscreteActions
from sfdist.jobs.train import train_in
from sfdist.methods.usfa import Usfa
from sfdist.training.exploration import Exploration

words = parser(__doc__, has_tiny=True)
words.add_argument("--only", nargs="+", default=[], help="these rows, beside the first")
ASKED = words.parse_args()
IS_TINY = ASKED.tiny
SEEDS = range(1 if IS_TINY else 3)
RANDOM_STEPS = 1000 if IS_TINY else 100_000
CHOICES = "task", "training", "both", "trusted"
LENGTHS = {"four-room": 150_000, "deep-sea-treasure": 50_000}


class ZOnlyShifts(Usfa):
    def __init__(self, model, run):
        model.psi.z_gain.weight.requires_grad_(False).zero_()
        super().__init__(model, run)


CHANGES = {
    "Nothing": None,
    "Adam for SOAP": "learner.optimiser=adam",
    "One-step returns": "learner.trace_steps=1",
    "No loss along z": "learner.value_loss_weight=0",
    "No spread of z": "learner.z_spread=0",
    "No new task for standing still": "collectors.redraw=0",
    "z only shifts": "method.kind=benchmarks.quality.ablations:ZOnlyShifts",
    "No bounds on targets": "method.kwargs.clips_psi=false",
    "A hard maximum in targets": "method.kwargs.softness=0",
    "No repeated actions": "method.kwargs.longest_repeat=1",
    "Repeats go on against a wall": "method.kwargs.idle_repeats=30",
    "z may leave the simplex": "method.kwargs.reflects_z=false",
}
TINY_CHANGES = "z only shifts", "z may leave the simplex"
# These presets have no such part.
MOOT = {
    ("four-room", "z may leave the simplex"),
    ("deep-sea-treasure", "No new task for standing still"),
}


def scores(preset, name, seed):
    """By the choice of candidates, with the preset's own under None."""
    change, steps = CHANGES[name], 600 if IS_TINY else LENGTHS[preset]
    settings = [change] if change else []
    quiet = "collectors.count=0", "wandb.mode=disabled", "evaluation.every_steps=1e9"
    few = ["evaluation.num_tasks=2"] * IS_TINY
    with tempfile.TemporaryDirectory() as run_dir, contextlib.redirect_stdout(io.StringIO()):
        run = f"seed={seed}", f"total_steps={steps}", f"run_dir={run_dir}"
        config = sfdist.load_config(preset, *settings, *quiet, *few, *run)
        summary = train_in(Path(run_dir), config)
    choices = {choice: summary[f"eval/{choice}/score"] for choice in CHOICES}
    return choices | {None: summary["eval/score"]}


def cell(runs, choice=None):
    found = [run.result()[choice] for run in runs]
    return f"{np.mean(found):.1%} ({min(found):.1%} to {max(found):.1%})" if found else ""


def goals_reached(longest_repeat):
    """By exploration alone, where the goal takes many like actions in a row."""
    env, goals = mo_gymnasium.make("mo-mountaincar-v0"), 0
    explorer = Exploration(np.ones(1), DiscreteActions(3), np.random.default_rng(0), longest_repeat)
    env.reset(seed=0)
    for _ in range(RANDOM_STEPS):
        _, _, terminated, truncated, _ = env.step(int(explorer.choose(None)[0]))
        goals += terminated
        if terminated or truncated:
            env.reset()
            explorer.cut_short(np.zeros(1, int))
    return goals


def main():
    only = ASKED.only or (TINY_CHANGES if IS_TINY else ())
    names = ["Nothing", *only] if only else [*CHANGES]
    table = Table(
        "ablations",
        "Change",
        *(f"`{preset}`, {steps:,} steps" for preset, steps in LENGTHS.items()),
        seeds=SEEDS,
    )
    with ProcessPoolExecutor(psutil.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        runs = {
            (preset, name): [pool.submit(scores, preset, name, seed) for seed in SEEDS]
            for name in names
            for preset in LENGTHS
            if (preset, name) not in MOOT
        }
        for name in names:
            table.row(name, *(cell(runs.get((preset, name), [])) for preset in LENGTHS))
        for choice in CHOICES:
            table.row(
                f"`gpi.candidates={choice}`", *(cell(runs[p, "Nothing"], choice) for p in LENGTHS)
            )
    table = Table("repeats", "Random actions", f"Goals of mountain car in {RANDOM_STEPS:,} steps")
    table.row("Repeated", goals_reached(Usfa.Settings.longest_repeat))
    table.row("Single", goals_reached(1))


if __name__ == "__main__":
    main()
