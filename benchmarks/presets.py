"""The score and time of presets, each in one process on one core."""

import sys
import tempfile

from common import row, run, table

table("Preset", "Steps", "Score", "Worst regret", "Wall time")
for preset in sys.argv[1:] or ("deep-sea-treasure", "fruit-tree"):
    with tempfile.TemporaryDirectory() as run_dir:
        summary, seconds = run("train", run_dir, preset, "collectors.count=0")
    figures = f"{summary['eval/score']:.1%}", f"{summary['eval/worst_regret']:.3g}"
    row(preset, f"{summary['env_steps']:,}", *figures, f"{seconds:.0f} s")
