"""python benchmarks/killed_sweep.py FOLDER

A sweep of 12 trials, with its whole process group killed once half of them have finished, and then
started again.
"""

import signal
import sys
import time
from pathlib import Path

from common import ROOT

sys.path.append(str(ROOT / "tests/support"))
from processes import Running

FOLDER = Path(sys.argv[1]).resolve()


def start():
    settings = ("configs/sweeps/features.yaml", "wandb.mode=offline", "checkpoint.every_s=5")
    return Running(FOLDER, *settings, cwd=ROOT, script="sweep")


def trials_with(name):
    return {path.parent for path in FOLDER.glob(f"*/{name}")}


started = time.monotonic()
with start() as sweep:
    sweep.wait_until(lambda: len(trials_with("report.html")) >= 6, timeout_s=3600, every_s=1)
    sweep.wait_until(lambda: trials_with("checkpoints") - trials_with("summary.json"))
    time.sleep(8)
    sweep.signal(signal.SIGKILL)
done = {trial: (trial / "summary.json").stat().st_mtime_ns for trial in trials_with("summary.json")}
with start() as sweep:
    print(sweep.finish(timeout_s=3600))
untouched = sum((trial / "summary.json").stat().st_mtime_ns == at for trial, at in done.items())
resumed = sum(
    "Resuming from" in (trial / "log.txt").read_text() for trial in trials_with("log.txt")
)
print(f"{len(done)} trials had finished, of which {untouched} were left alone")
print(f"{resumed} went on from a checkpoint")
print(f"{len(trials_with('summary.json'))} finished in {time.monotonic() - started:.0f} s")
