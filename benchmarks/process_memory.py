"""The peak memory of each part of the default job, against a Ray head that is running.

Further arguments go to the job. Run it on an otherwise idle machine.
"""

import contextlib
import subprocess
import sys
import tempfile
from collections import Counter

import psutil
from common import ROOT, row, table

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


peaks, settings = Counter(), [f"run_dir={tempfile.mkdtemp()}", "wandb.mode=offline", *sys.argv[1:]]
command = ["ray", "job", "submit", "launch/usfa.py", *settings]
with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as job:
    while job.poll() is None:
        peaks |= sizes()
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(3)
if job.returncode:
    sys.exit("The job failed.")
table(*PARTS.values())
row(*(f"{peaks[part] / 2**20:,.0f} MiB" for part in PARTS.values()))
