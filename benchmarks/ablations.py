"""python benchmarks/ablations.py [tiny]

What each part of the method is worth: a preset with that one part changed, over three seeds. Each
run is one process, and one runs on each core. A part that has no key is patched out.
"""

import contextlib
import io
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import mo_gymnasium
import numpy as np
import psutil
import torch
from common import row, table

import sfdist
from sfdist.agent import exploration, networks, psi_learner
from sfdist.learning import tasks

IS_TINY = "tiny" in sys.argv
SEEDS = range(1 if IS_TINY else 3)
RANDOM_STEPS = 1000 if IS_TINY else 100_000
LENGTHS = {"four-room": 150_000, "deep-sea-treasure": 50_000}


def after(owner, method, change):
    original = getattr(owner, method)

    def changed(self, *arguments):
        original(self, *arguments)
        change(self)

    return mock.patch.object(owner, method, changed)


def unbound(learner):
    learner._bounds[0], learner._bounds[1] = -torch.inf, torch.inf


def fix_gain(network):
    network.z_gain.requires_grad_(False).weight.zero_()


CHANGES = {  # a setting or a patch
    "Nothing": contextlib.nullcontext(),
    "Adam for SOAP": "learner.optimiser=adam",
    "One-step returns": "learner.trace_steps=1",
    "No loss along z": "learner.value_loss_weight=0",
    "No spread of z": "learner.z_spread=0",
    "No new task for standing still": "collectors.redraw=0",
    "z only shifts": after(networks.PsiNetwork, "__init__", fix_gain),
    "No bounds on targets": after(psi_learner.PsiLearner, "_adapt_to", unbound),
    "No repeated actions": mock.patch.object(exploration, "_LONGEST_REPEAT", 1),
    "z may leave the simplex": after(
        tasks.TaskSampler, "__init__", lambda sampler: setattr(sampler, "is_never_negative", False)
    ),
}
# These presets have no such part.
MOOT = {
    ("four-room", "z may leave the simplex"),
    ("deep-sea-treasure", "No new task for standing still"),
}


def scores(preset, name, seed):
    """By the choice of candidates, with the preset's own under None."""
    change, steps = CHANGES[name], 600 if IS_TINY else LENGTHS[preset]
    settings, patch = (
        ([change], contextlib.nullcontext()) if isinstance(change, str) else ([], change)
    )
    quiet = "collectors.count=0", "wandb.mode=disabled", "evaluation.every_steps=1e9"
    few = ["evaluation.num_tasks=2"] * IS_TINY
    with tempfile.TemporaryDirectory() as run_dir, patch, contextlib.redirect_stdout(io.StringIO()):
        run = f"seed={seed}", f"total_steps={steps}", f"run_dir={run_dir}"
        summary = sfdist.train(sfdist.load_config(preset, *settings, *quiet, *few, *run)).summary
    choices = {choice: summary[f"eval/{choice}/score"] for choice in ("task", "training", "both")}
    return choices | {None: summary["eval/score"]}


def cell(runs, choice=None):
    found = [run.result()[choice] for run in runs]
    return f"{np.mean(found):.1%} ({min(found):.1%} to {max(found):.1%})" if found else ""


def goals_reached(repeats):
    """By exploration alone, where the goal takes many like actions in a row."""
    env, goals = mo_gymnasium.make("mo-mountaincar-v0"), 0
    explorer = exploration.Exploration(np.ones(1), 3, np.random.default_rng(0), repeats)
    env.reset(seed=0)
    for _ in range(RANDOM_STEPS):
        _, _, terminated, truncated, _ = env.step(int(explorer.choose(None)[0]))
        goals += terminated
        if terminated or truncated:
            env.reset()
            explorer.end_episode(0)
    return goals


def main():
    names = [*CHANGES][:: 9 if IS_TINY else 1]
    table("Change", *(f"`{preset}`, {steps:,} steps" for preset, steps in LENGTHS.items()))
    with ProcessPoolExecutor(psutil.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        runs = {
            (preset, name): [pool.submit(scores, preset, name, seed) for seed in SEEDS]
            for name in names
            for preset in LENGTHS
            if (preset, name) not in MOOT
        }
        for name in names:
            row(name, *(cell(runs.get((preset, name), [])) for preset in LENGTHS))
        for choice in ("task", "training", "both"):
            row(f"`gpi.candidates={choice}`", *(cell(runs[p, "Nothing"], choice) for p in LENGTHS))
    table("Random actions", f"Goals of mountain car in {RANDOM_STEPS:,} steps")
    row("Repeated", goals_reached(repeats=True))
    row("Single", goals_reached(repeats=False))


if __name__ == "__main__":
    main()
