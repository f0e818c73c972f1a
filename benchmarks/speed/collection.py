"""How fast whole runs on Ray collect from a cheap environment. It needs an idle machine."""

import tempfile

import numpy as np

from benchmarks.common import metrics, parser, run
from benchmarks.results import Table, listed

POINTS = "env.id=benchmarks.points:Points-v0", "replay.samples_per_insert=0.25"
QUIET = "evaluation.every_steps=1e12", "evaluation.num_tasks=1", "evaluation.episodes=1"
CASES = {
    "32 single copies": (600_000, "env.batched=false"),
    "A batch of 1,024": (3_000_000, "collectors.envs=1024"),
}


def rate(steps, *settings):
    """Over the second half. Work arrives in bursts, so a difference would be noisy."""
    with tempfile.TemporaryDirectory() as folder:
        run("train", folder, *POINTS, *QUIET, f"total_steps={steps}", *settings)
        rows = [row for row in metrics(folder) if steps / 2 <= row["env_steps"] < steps]
    return np.polyfit([row["wall_s"] for row in rows], [row["env_steps"] for row in rows], 1)[0]


words = parser(__doc__)
words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
asked = words.parse_args()
table = Table("batch", "The collector has", "Steps a second, for each seed", seeds=asked.seeds)
for name, case in CASES.items():
    table.row(name, listed((rate(*case, f"seed={seed}") for seed in asked.seeds), ",.0f"))
