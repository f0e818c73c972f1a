"""Whole runs of this code and of another checkout, in alternating pairs, each in one process.

Make the other with `git worktree add FOLDER COMMIT`. It runs with this Python, so install any
package that it needs. A pair shares its seed, and the ratio is the median over the pairs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import ROOT, parser
from benchmarks.measured import ONE_THREAD
from benchmarks.results import Table, listed

RUNS = {
    "four-room": ["total_steps=150_000"],
    "lqr": [],
    "deep-sea-treasure": [],
    "fruit-tree": [],
}
# Only the public API, which every checkout has. The clock starts after the imports.
PROGRAM = """
import importlib, json, pkgutil, sys, time
import mo_gymnasium.envs.four_room.four_room, torch._dynamo, sfdist
for module in pkgutil.walk_packages(sfdist.__path__, "sfdist."):
    importlib.import_module(module.name)
config, began = sfdist.load_config(*sys.argv[1:]), time.process_time()
score = sfdist.train(config).summary["eval/score"]
print(json.dumps([time.process_time() - began, score]))
"""


def seconds_and_score(checkout, *settings):
    with tempfile.TemporaryDirectory() as run_dir:
        quiet = "collectors.count=0", "wandb.mode=disabled", f"run_dir={run_dir}"
        words = sys.executable, "-c", PROGRAM, *settings, *quiet
        done = subprocess.run(words, cwd=checkout, env=ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    words = parser(__doc__)
    words.add_argument("other", type=Path, help="the other checkout")
    words.add_argument("--only", nargs="+", default=RUNS, choices=RUNS)
    words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    asked = words.parse_args()
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=asked.other)
    theirs = f"At `{commit.decode().strip()}`"
    headings = "Preset", "CPU s", theirs, "Ratio", "Scores", theirs
    table = Table("against", *headings, seeds=asked.seeds)
    for preset in asked.only:
        found = {ROOT: [], asked.other: []}
        for turn, seed in enumerate(asked.seeds):
            for checkout in reversed(found) if turn % 2 else found:
                run = seconds_and_score(checkout, preset, *RUNS[preset], f"seed={seed}")
                found[checkout].append(run)
        times, scores = ([[run[i] for run in runs] for runs in found.values()] for i in (0, 1))
        table.row(
            ", ".join(f"`{each}`" for each in (preset, *RUNS[preset])),
            *(listed(each, ".1f") for each in times),
            f"{median(ours / other for ours, other in zip(*times, strict=True)):.2f}",
            *(listed(each, ".1%") for each in scores),
        )


if __name__ == "__main__":
    main()
