"""A run in a process group of its own, to be watched and disturbed."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from sfdist.storage import checkpoint

ROOT = Path(__file__).parents[2]


def wait_until(condition, timeout_s=180, every_s=0.02):
    """A costly condition is tried less often, as it takes a core from what it waits for."""
    deadline = time.monotonic() + timeout_s
    while True:
        began = time.thread_time()
        if found := condition():
            return found
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(max(every_s, 10 * (time.thread_time() - began)))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def actor_pids(kind):
    """By node, for the cluster that this process has joined."""
    from ray._private import state

    return {
        actor["Pid"]: actor["Address"]["NodeID"]
        for actor in state.actors().values()
        if actor["ActorClassName"] == f"{kind}Actor" and actor["State"] == "ALIVE"
    }


class Running:
    def __init__(
        self, run_dir, *settings, cwd=ROOT / "tests/support", script="usfa", on=(), **variables
    ):
        """`on` are the words that run a command on another host."""
        self.run_dir, self._log = run_dir, tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        with Path(self._log.name).open("w") as log:
            self.process = subprocess.Popen(
                [
                    *on,
                    sys.executable,
                    ROOT / f"launch/{script}.py",
                    *settings,
                    f"run_dir={run_dir}",
                ],
                cwd=cwd,
                env=os.environ | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)
        self.process.wait()
        self._log.close()

    @property
    def output(self):
        return Path(self._log.name).read_text()

    @property
    def saved_steps(self):
        newest = checkpoint.newest_folder(self.run_dir)
        return int(newest.name.rpartition("-")[2]) if newest else 0

    @property
    def logged_steps(self):
        path = self.run_dir / "metrics.jsonl"
        lines = path.read_text("utf-8").split("\n")[:-1] if path.exists() else []
        return json.loads(lines[-1])["env_steps"] if lines else 0

    def wait_until(self, condition, **limits):
        def holds():
            has_ended = self.process.poll() is not None
            found = condition()
            assert found or not has_ended, self.output
            return found

        return wait_until(holds, **limits)

    def wait_for_progress(self):
        before = self.saved_steps
        self.wait_until(lambda: self.saved_steps > before)

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def finish(self, code=0, timeout_s=300):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_s)
        assert self.process.returncode == code, self.output
        return self.output
