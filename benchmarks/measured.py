"""A run in a fresh process, with its cost. The clocks start after the imports."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.common import ROOT

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def train(run_dir, preset, *settings):
    """The run's summary, with its `cost`. CPU seconds are known only for a run in one process."""
    words = [
        sys.executable,
        *("-m", "benchmarks.measured"),
        preset,
        "wandb.mode=disabled",
        *settings,
        f"run_dir={run_dir}",
    ]
    peak = 0
    with psutil.Popen(words, cwd=ROOT, env=ONE_THREAD, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(3)
    summary, cost = (
        json.loads(Path(run_dir, f"{n}.json").read_text()) for n in ("summary", "cost")
    )
    return summary | {"cost": {"peak_bytes": peak} | cost}


def main(preset, *settings):
    import mo_gymnasium.envs.four_room.four_room  # noqa: F401
    import torch._dynamo  # noqa: F401

    import sfdist
    import sfdist.jobs.train
    import sfdist.rllib.evaluator
    from benchmarks.quality.morl import judge

    sys.path.append(str(ROOT / "examples"))  # for the orchard
    config = sfdist.load_config(preset or None, *settings)
    began, cpu = time.time(), time.process_time()
    run_dir = sfdist.train(config).run_dir
    cpu = None if config.collectors.count else time.process_time() - cpu
    cost = {"began": began, "wall_s": time.time() - began, "cpu_s": cpu}
    if not config.collectors.count:
        cost["peak_bytes"] = judge.peak_bytes()
    (run_dir / "cost.json").write_text(json.dumps(cost))


if __name__ == "__main__":
    main(*sys.argv[1:])
