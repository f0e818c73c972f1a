"""Measures every table of the manual that is older than the code. Stop it at any time, and run it
again to go on.

A benchmark's tables are replaced only when it has finished. Those for a GPU are left as they are on
a machine that has none. Times are true only on an otherwise idle machine.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import results
from benchmarks.common import ROOT, parser
from sfdist.training.resources import why_no_gpu

SHORT_WALKER = "total_steps=2e6 collectors.count=10 replay.samples_per_insert=36"
ON_A_GPU = (
    "speed.device",
    f"quality.walker gpu --seeds 5 6 7 --set {SHORT_WALKER}",
    "quality.cheetah",
)
PRESETS = "deep-sea-treasure", "fruit-tree", "lqr", "four-room", "minecart", "scavenger"
BENCHMARKS = (
    *ON_A_GPU,
    "speed.main_job",
    "speed.collection",
    "speed.learners",
    "speed.data",
    "quality.race race",
    "quality.model_features",
    "quality.curves",
    "quality.paper",
    "quality.refinement",
    *(f"quality.presets {name}" for name in PRESETS),
    *(f"quality.mazes {plan}" for plan in ("rooms", "corridors")),
    "quality.walker online",
    "quality.walker methods --seeds 1 2 3",
    *(f"faults.table {part}" for part in ("stops", "damage", "nodes", "hosts", "s3", "kills")),
)


def outdated(folder):
    tables = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    commit = results.product_commit()
    done = {table["command"] for table in tables if table["commit"] == commit}
    return [each for each in BENCHMARKS if f"python -m benchmarks.{each}" not in done]


def measure(benchmark, folder):
    """Whether it finished."""
    with tempfile.TemporaryDirectory() as draft:
        words = sys.executable, "-m", *f"benchmarks.{benchmark}".split()
        if subprocess.run(words, cwd=ROOT, env=os.environ | {"SFDIST_RESULTS": draft}).returncode:
            return False
        for table in Path(draft).iterdir():
            shutil.move(table, folder / table.name)
    return True


def main():
    words = parser(__doc__)
    words.add_argument("only", nargs="*", help="the benchmarks whose commands hold these")
    words.add_argument("--list", action="store_true", help="say what is left, and run nothing")
    asked, folder = words.parse_args(), Path(os.environ.get("SFDIST_RESULTS", results.FOLDER))
    left = [b for b in outdated(folder) if not asked.only or any(o in b for o in asked.only)]
    if asked.list:
        return print(*left, sep="\n")
    if results.product_commit().endswith("-dirty"):
        sys.exit("Commit the changes to the code first, as each table names its commit.")
    left = [each for each in left if each not in ON_A_GPU or not why_no_gpu()]
    failed = [each for each in left if not measure(each, folder)]
    return sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
