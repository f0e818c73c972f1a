"""The rows that one and two one-core learners replay in a second. It needs an idle machine."""

import tempfile

from benchmarks.common import metrics, parser, quietly, run
from benchmarks.results import Table
from sfdist.jobs.collect import collect

QUIET = "evaluation.every_steps=1e9", "evaluation.episodes=1"
WIDE = "network.hidden=[256, 256, 256]", "learner.batch_size=2048"


def rows_a_second(data, *settings):
    """Over the last three quarters of a run."""
    with tempfile.TemporaryDirectory() as run_dir:
        run("train", run_dir, f"data.path={data}", *WIDE, *QUIET, *settings)
        lines = [line for line in metrics(run_dir) if "system/updates_per_s" in line]
    first, last = lines[len(lines) // 4], lines[-1]
    return 2048 * (last["updates"] - first["updates"]) / (last["wall_s"] - first["wall_s"])


words = parser(__doc__)
words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
asked, headings = words.parse_args(), ("Seed", "Rows a second of one learner", "Of two", "Ratio")
table = Table("two-learners", *headings, seeds=asked.seeds)
with tempfile.TemporaryDirectory() as folder:
    quietly(collect, "four-room", [f"out={folder}/data", "steps=50_000"])
    for seed in asked.seeds:
        settings = f"{folder}/data", "total_updates=480", f"seed={seed}"
        one, two = (rows_a_second(*settings, f"learner.count={n}") for n in (1, 2))
        table.row(seed, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}")
