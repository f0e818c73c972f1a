"""Ray's own autoscaler, whose nodes are processes of this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import runs

pytestmark = pytest.mark.system
# Ray starts and ends this cluster with `ray stop`, which must see no one else's processes.
ALONE = "unshare", "--pid", "--fork", "--mount-proc", "--kill-child"


def scaled_from_zero(*words):
    done = subprocess.run(
        [*ALONE, sys.executable, "autoscaled.py", *map(str, words)],
        cwd=runs.ROOT / "tests/support",
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_run_on_a_head_with_no_workers_finishes_as_they_are_added(tmp_path):
    settings = "collectors.count=2", "collectors.cpus=1", "tasks.kind=simplex", "total_steps=8000"
    output = scaled_from_zero("train", *runs.SMALL, *settings, f"run_dir={tmp_path}")
    assert "CPUs before: 0, and after: 4" in output
    runs.assert_one_history(tmp_path, 8000)
    assert runs.rows(tmp_path)[-1]["eval/score"] == pytest.approx(1)


def test_so_does_a_sweep(tmp_path):
    (sweep := tmp_path / "sweep.yaml").write_text("seeds: [0]")
    settings = *runs.SMALL, "collectors.count=1", "total_steps=500", f"run_dir={tmp_path}/sweep"
    assert "CPUs before: 0" in scaled_from_zero("sweep", sweep, *settings)
    assert len(list(tmp_path.glob("sweep/*/summary.json"))) == 1
