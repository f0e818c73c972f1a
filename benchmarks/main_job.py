"""The literal `ray job submit launch/usfa.py` for three seeds, against a Ray head that is running.

Memory is the peak of the summed proportional set sizes of all processes that this one can see with
`ray`, `usfa.py` or `wandb` in their command line, so run it on an otherwise idle machine.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import ROOT, row, table


def cluster_bytes():
    total = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(word in " ".join(process.cmdline()) for word in ("ray", "usfa.py", "wandb")):
                total += process.memory_full_info().pss
    return total


def wandb_matches(run_dir):
    (folder,) = run_dir.glob("wandb/offline-run-*")
    listing = subprocess.check_output(["wandb", "leet", "inspect", "--json", folder], text=True)
    records = map(json.loads, listing.splitlines())
    history = [record["history"]["item"] for record in records if record["type"] == "history"]
    rows = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    others = ("_", "task_map", "rollout")
    sent = [{k: v for k, v in item.items() if not k.startswith(others)} for item in history]
    return sent == list(rows)


table("Seed", "Score", "Task alone", "Training tasks", "Wall time", "Peak memory", "W&B = JSONL")
for seed in sys.argv[1:] or (0, 1, 2):
    run_dir, started, peak = Path(tempfile.mkdtemp()), time.monotonic(), 0
    settings = [f"seed={seed}", f"run_dir={run_dir}", "wandb.mode=offline"]
    with (run_dir / "job.log").open("w") as log:
        command = ["ray", "job", "submit", "launch/usfa.py", *settings]
        job = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        while job.poll() is None:
            peak = max(peak, cluster_bytes())
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(10)
    seconds = time.monotonic() - started
    if job.returncode:
        sys.exit((run_dir / "job.log").read_text())
    summary = json.loads((run_dir / "summary.json").read_text())
    scores = (f"{summary[f'eval/{choice}/score']:.1%}" for choice in ("both", "task", "training"))
    row(seed, *scores, f"{seconds:.0f} s", f"{peak / 1e9:.1f} GB", wandb_matches(run_dir))
