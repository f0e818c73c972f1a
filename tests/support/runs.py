"""Small runs for tests."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sfdist
from sfdist.agent.model import build_model
from sfdist.agent.saved import Snapshot
from sfdist.training.plan import Plan
from sfdist.training.saved_run import SavedRun

ROOT = Path(__file__).parents[2]
SMALL = (
    "env.id=toys:Fork-v0",
    "gamma=0.5",
    "total_steps=2000",
    "collectors.count=0",
    "collectors.envs=4",
    "network.hidden=[32, 32]",
    "learner.batch_size=64",
    "replay.samples_per_insert=16",
    "learner.device=cpu",
    "evaluation.num_tasks=6",
    "evaluation.episodes=2",
    "wandb.mode=disabled",
)


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def small(*overrides):
    return sfdist.load_config(None, *SMALL, *overrides)


def plan(*overrides):
    return Plan.check(small(*overrides))


def random_snapshot(spec, seed=0):
    """An untrained agent whose actions still depend on everything."""
    weights, rng = build_model(spec, seed).weights(), np.random.default_rng(seed)
    if (head := weights.get("psi.head.weight")) is not None:  # it starts at zero
        head[:] = rng.normal(size=head.shape)
    return Snapshot(weights, env_steps=123)


def rows(run_dir, name="metrics.jsonl"):
    return [json.loads(line) for line in (run_dir / name).read_text().splitlines()]


def assert_one_history(run_dir, total_steps):
    steps = [row["env_steps"] for row in rows(run_dir)]
    assert steps == sorted(steps)
    assert steps[-1] == total_steps


def steps_in_replay(run_dir):
    """Of the newest checkpoint."""
    saved = SavedRun.latest(run_dir)
    parts = (saved.shard(index) for index in range(saved.shards))
    return sum(np.count_nonzero(part["rows_to_next"]) for part in parts)


def metrics(wandb_row):
    """Without W&B's own entries and the pictures."""
    return {k: v for k, v in wandb_row.items() if not k.startswith(("_", "task_map", "rollout"))}


def offline_records(folder):
    """By their type."""
    _, listing = python("-m", "wandb", "leet", "inspect", "--json", folder)
    found = collections.defaultdict(list)
    for record in (json.loads(line) for line in listing.splitlines() if line.startswith("{")):
        found[record["type"]].append(record.get(record["type"]))
    return found


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python_path(*folders):
    return os.pathsep.join(map(str, [ROOT / "tests/support/startup", *filter(None, folders)]))


def python(*arguments, cwd=ROOT / "tests/support", env=None):
    """Run a fresh interpreter. Returns its exit code and all that it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    return done.returncode, done.stdout
