"""The code that each start of a run used, since other code may give other numbers."""

import json
import platform
import shutil
import subprocess
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from sfdist.config.loading import STARTS
from sfdist.storage.jsonl import append_line, whole_rows
from sfdist.tracking.console import say

_PACKAGES = ("sfdist", "torch", "numpy", "scipy", "gymnasium", "mo-gymnasium", "ray", "wandb")


def record_start(run_dir: Path, env_steps: int) -> None:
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
