"""The literal `ray job submit launch/usfa.py`, against a Ray head that it starts.

Memory is the peak proportional set size of the processes whose command lines name a part, so run it
on an otherwise idle machine. The last evaluation's time includes drawing W&B's pictures.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.common import ROOT, metrics, parser
from benchmarks.results import Table

PARTS = {
    "ray::Learner": "Learner",
    "ray::Collector": "Collector",
    "ray::Shard": "Replay shard",
    "ray::Evaluator": "Evaluator",
    "ray job submit": "Submitter",
    "usfa.py": "Driver",
    "wandb": "W&B",
    "ray": "Ray itself",
}


def sizes():
    found = Counter()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, StopIteration):
            words = " ".join(process.cmdline())
            part = next(name for word, name in PARTS.items() if word in words)
            found[part] += process.memory_full_info().pss
    return found


@contextlib.contextmanager
def ray_head():
    """`ray stop` would also end any other cluster of this machine."""
    subprocess.run(["ray", "get-auth-token", "--generate"], stdout=subprocess.DEVNULL, check=True)
    with subprocess.Popen(["ray", "start", "--head", "--block"], stdout=subprocess.DEVNULL) as head:
        try:
            while subprocess.run(["ray", "job", "list"], capture_output=True).returncode:
                if head.poll() is not None:
                    sys.exit("Ray's head did not start.")
            yield
        finally:
            head.terminate()


def wandb_matches(run_dir):
    (folder,) = run_dir.glob("wandb/offline-run-*")
    listing = subprocess.check_output(["wandb", "leet", "inspect", "--json", folder], text=True)
    records = map(json.loads, listing.splitlines())
    history = [record["history"]["item"] for record in records if record["type"] == "history"]
    others = ("_", "task_map", "rollout")
    sent = [{k: v for k, v in item.items() if not k.startswith(others)} for item in history]
    return sent == metrics(run_dir)


words = parser(__doc__)
words.add_argument("seeds", nargs="*", default=[3, 4, 5])
words.add_argument("--set", nargs="+", default=[], metavar="key=value")
asked, peaks = words.parse_args(), Counter()
table = Table(
    "main-job",
    *("Seed", "Score", "Task alone", "Training tasks", "Wall time", "Last evaluation"),
    *("Peak memory", "W&B = JSONL"),
    seeds=asked.seeds,
)
with ray_head():
    for seed in asked.seeds:
        run_dir, started, peak = Path(tempfile.mkdtemp()), time.monotonic(), 0
        settings = [f"seed={seed}", f"run_dir={run_dir}", "wandb.mode=offline", *asked.set]
        with (run_dir / "job.log").open("w") as log:
            command = ["ray", "job", "submit", "launch/usfa.py", *settings]
            job = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
            while job.poll() is None:
                peaks |= (now := sizes())
                peak = max(peak, now.total())
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(10)
        seconds = time.monotonic() - started
        if job.returncode:
            sys.exit((run_dir / "job.log").read_text())
        lines = metrics(run_dir)
        last, trained = lines[-1], [line for line in lines if "updates" in line][-1]
        scores = (
            f"{last[f'eval/{choice}/score']:.1%}" for choice in ("trusted", "task", "training")
        )
        times = f"{seconds:.0f} s", f"{last['wall_s'] - trained['wall_s']:.0f} s"
        table.row(seed, *scores, *times, f"{peak / 1e9:.1f} GB", wandb_matches(run_dir))
parts = [part for part in PARTS.values() if peaks[part]]  # by default there is no shard
table = Table("main-job-memory", *parts, seeds=asked.seeds)
table.row(*(f"{peaks[part] / 2**20:,.0f} MiB" for part in parts))
