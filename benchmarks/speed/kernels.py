"""The CPU time of whole runs in one process, with the learner's kernels and with autograd alone."""

import tempfile

from benchmarks import measured
from benchmarks.common import parser
from benchmarks.results import Table

asked = parser(__doc__, has_tiny=True).parse_args()
table = Table("kernels", "Preset", "With kernels", "Without", "Gain", "Their scores")
for preset in ("deep-sea-treasure", "fruit-tree", "four-room")[: 1 if asked.tiny else 3]:
    seconds, scores, settings = [], [], ["collectors.count=0", *["total_steps=600"] * asked.tiny]
    for kernels in (True, False):
        with tempfile.TemporaryDirectory() as run_dir:
            summary = measured.train(run_dir, preset, *settings, kernels=kernels)
        seconds.append(summary["cost"]["cpu_s"])
        scores.append(f"{summary['eval/score']:.1%}")
    table.row(
        preset,
        *(f"{each:.1f} s" for each in seconds),
        f"{seconds[1] / seconds[0]:.2f}",
        ", ".join(scores),
    )
