"""What a run records: the code of each start, and each row of metrics."""

import json
import platform
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol, Self

from sfdist.base.errors import Halt
from sfdist.base.paths import Location
from sfdist.config.loading import STARTS
from sfdist.config.schema import RunConfig
from sfdist.storage.run_folder import append_line, whole_rows
from sfdist.tracking.console import say

_PACKAGES = ("sfdist", "torch", "numpy", "scipy", "gymnasium", "mo-gymnasium", "ray", "wandb")


class Display(Protocol):
    def show(self, row: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...


class Tracker:
    """Sends each row to `metrics.jsonl`, W&B and the console. `step` names the charts' x-axis."""

    def __init__(self, config: RunConfig, run_dir: Location, display: Display, step: str) -> None:
        self._path = run_dir / "metrics.jsonl"
        self.display = display
        self.wandb = None  # takes pictures, tables and the agent too
        if config.wandb.mode != "disabled":
            from sfdist.tracking.wandb_run import WandbRun, own_mode  # a second to import

            mode = own_mode() if config.wandb.mode == "auto" else config.wandb.mode
            self.wandb = None if mode == "disabled" else WandbRun(config, run_dir, mode, step)

    def log(self, row: Mapping[str, float], pictures: Sequence[Path] = ()) -> None:
        append_line(self._path, row)
        self.display.show(row)
        if self.wandb:
            self.wandb.log(row, pictures)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.display.close()
        if self.wandb:
            self.wandb.close(failed=failure not in (None, Halt))


def record_start(run_dir: Location, env_steps: int) -> None:
    """Add this start to `starts.jsonl`, with a warning if its code is not the last one's."""
    path, code = run_dir / STARTS, _code()
    for earlier in whole_rows(path)[-1:]:
        if changes := [
            f"{name} was {earlier['code'].get(name)} and is {version}"
            for name, version in code.items()
            if earlier["code"].get(name) != version
        ]:
            say(f"Warning: the code has changed since this run last started: {'; '.join(changes)}.")
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    append_line(path, {"time": now, "env_steps": env_steps, "code": code})


def _code() -> dict[str, Any]:
    installed = json.loads(metadata.distribution("sfdist").read_text("direct_url.json") or "{}")
    checkout = Path(__file__).parents[2]
    own_commit = _commit(checkout) if (checkout / ".git").exists() else None
    return {name: metadata.version(name) for name in _PACKAGES} | {
        "python": platform.python_version(),
        "sfdist commit": own_commit or installed.get("vcs_info", {}).get("commit_id"),
        "working folder's commit": _commit(Path.cwd()),
    }


def _commit(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    words = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True).stdout.strip() or None
