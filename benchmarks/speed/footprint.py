"""The replay's memory and speed as it grows, and the time to `sfdist --help`."""

import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch

import sfdist
from benchmarks.common import parser
from benchmarks.memory import with_bytes_held
from benchmarks.results import Table
from sfdist.data.replay import Replay
from sfdist.training.plan import Plan

IS_TINY = parser(__doc__, has_tiny=True).parse_args().tiny
BLOCK_ROWS = 5120
SIZES = (10**4, 10**5) if IS_TINY else (10**5, 10**6, 10**7)


def median_ms(function, repeat):
    return 1000 * np.median(timeit.repeat(function, number=1, repeat=repeat))


def filled(size):
    replay = Replay(plan.spec.env, size, plan.windows)
    for _ in range(size // 4096 + 1):
        replay.add(rollout)
    return replay


torch.set_num_threads(1)
plan = Plan.check(sfdist.load_config("four-room"))
rollout, _ = plan.collector(0).collect(4096)
samplers, held = {}, {}
for size in SIZES:
    replay, held[size] = with_bytes_held(filled, size)
    samplers[size] = partial(replay.sample, BLOCK_ROWS)

# In turns, since the machine's own speed drifts by more than the sizes differ.
turns = [[median_ms(samplers[size], 30) for size in SIZES] for _ in range(30)]
table = Table("footprint", "Rows of four-room", "Memory", f"To sample {BLOCK_ROWS:,} rows")
for size, taken in zip(SIZES, np.median(turns, axis=0), strict=True):
    table.row(f"{size:,}", f"{held[size] / 1e6:.1f} MB", f"{taken:.3f} ms")

command = [Path(sys.executable).with_name("sfdist"), "--help"]
taken = median_ms(lambda: subprocess.run(command, check=True, capture_output=True), 9)
print(f"\nsfdist --help: {taken:.0f} ms")
