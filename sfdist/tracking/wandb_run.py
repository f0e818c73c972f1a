"""A W&B run that never prompts and never hangs."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests
import wandb

from sfdist.config.schema import RunConfig
from sfdist.tracking.console import say

_PROBE_TIMEOUT_S = 4
_INIT_TIMEOUT_S = 20
_FINISH_TIMEOUT_S = 60


class WandbRun:
    def __init__(self, config: RunConfig, run_dir: Path, mode: str, step: str) -> None:
        self._config, self._run_dir = config, run_dir
        obstacle = None if mode == "offline" else _obstacle()
        if mode != "offline" and obstacle is None:
            try:
                self._run = self._init("online")
                say(f"W&B: {self._run.url}")
            except (wandb.Error, TimeoutError) as error:
                obstacle = str(error).splitlines()[0].rstrip(".")
        if mode == "offline" or obstacle:
            self._run = self._init("offline")
            reason = f" ({obstacle})" if obstacle else ""
            folder = shlex.quote(str(Path(self._run.dir).parent))
            say(f"W&B is offline{reason}. To upload this run later: wandb sync {folder}")
        self._run.define_metric(step)
        self._run.define_metric("*", step_metric=step)

    def log(self, row: Mapping[str, float]) -> None:
        self._run.log(dict(row))

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        table = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
        self._run.summary[name] = table  # in the summary, so that the history is the rows alone

    def log_image(self, path: Path) -> None:
        self._run.summary[path.stem] = wandb.Image(str(path))

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))

    def _init(self, mode: Any) -> wandb.Run:
        names = self._config.wandb
        return wandb.init(
            mode=mode,
            dir=self._run_dir,
            project=names.project or os.environ.get("WANDB_PROJECT", "sfdist"),
            entity=names.entity,
            group=names.group,
            name=names.name or os.environ.get("WANDB_NAME", self._run_dir.name),
            config=self._config.model_dump(mode="json"),
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=_INIT_TIMEOUT_S,
                finish_timeout=_FINISH_TIMEOUT_S,
            ),
        )


def _obstacle() -> str | None:
    """Why the run cannot go online. W&B itself would prompt for a key, or retry for minutes."""
    settings = wandb.setup().settings
    has_key = settings.api_key or os.environ.get("WANDB_API_KEY") or settings.identity_token_file
    if not (has_key or requests.utils.get_netrc_auth(settings.base_url)):
        return "not logged in"
    try:
        requests.head(settings.base_url, timeout=_PROBE_TIMEOUT_S)
    except requests.RequestException:
        return f"cannot reach {settings.base_url}"
    return None
