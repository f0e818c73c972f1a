"""A W&B run that never prompts, never hangs and never stops the training."""

import os
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import requests
import wandb

from sfdist.config.schema import RunConfig, WandbConfig
from sfdist.tracking.console import say

_PROBE_TIMEOUT_S = 4
_INIT_TIMEOUT_S = 20
_FINISH_TIMEOUT_S = 30


class WandbRun:
    def __init__(self, config: RunConfig, run_dir: Path, mode: str, step: str) -> None:
        self._config, self._run_dir = config, run_dir
        self._run: wandb.Run | None = None
        self._has_failed = False
        # An artifact waits there for its upload, which for an offline run outlasts a pod's disk.
        self._staging = {"WANDB_DATA_DIR": os.environ.get("WANDB_DATA_DIR", str(run_dir / "wandb"))}
        id_file = run_dir / "wandb" / "run-id"
        self._goes_on = id_file.exists() and bool(id_file.read_text())
        if not self._goes_on:
            id_file.parent.mkdir(exist_ok=True)
            id_file.write_text(os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))
        self._id = id_file.read_text()
        with self._guard():
            self._run = self._start(mode)
            self._run.define_metric(step)
            self._run.define_metric("*", step_metric=step)

    def log(self, row: Mapping[str, float], pictures: Sequence[Path]) -> None:
        if self._run and not self._has_failed:
            with self._guard():
                self._run.log(dict(row) | {path.stem: _picture(path) for path in pictures})

    def log_agent(self, folder: Path) -> None:
        if self._run and not self._has_failed:
            with self._guard(), mock.patch.dict(os.environ, self._staging):
                artifact = wandb.Artifact(f"agent-{self._id}", type="model")
                artifact.add_dir(str(folder))
                self._run.log_artifact(artifact)

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        table = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
        self._summarise(name, table)  # in the summary, so that the history is the rows alone

    def log_image(self, path: Path) -> None:
        self._summarise(path.stem, _picture(path))

    def close(self, failed: bool) -> None:
        if self._run:
            with self._guard():
                self._run.finish(exit_code=int(failed))
        if self._has_failed:  # else W&B would meet its dead service at exit, with a traceback
            with self._guard():
                wandb.teardown()

    def _summarise(self, name: str, value: Any) -> None:
        if self._run and not self._has_failed:
            with self._guard():
                self._run.summary[name] = value

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                say(f"Warning: W&B failed ({error!r:.200}). metrics.jsonl still gets every row.")
            self._has_failed = True

    def _start(self, mode: str) -> wandb.Run:
        obstacle = None if mode == "offline" else online_obstacle()
        if mode != "offline" and obstacle is None:
            try:
                run = self._init("online")
            except (wandb.Error, TimeoutError) as error:
                obstacle = str(error).splitlines()[0].rstrip(".")
            else:
                say(f"W&B: {run.url}")
                return run
        run = self._init("offline")
        reason = f" ({obstacle})" if obstacle else ""
        words = "--append " * self._goes_on + shlex.quote(str(Path(run.dir).parent))
        say(f"W&B is offline{reason}. To upload this run later: wandb sync {words}")
        return run

    def _init(self, mode: Any) -> wandb.Run:
        names = self._config.wandb
        return wandb.init(
            mode=mode,
            id=self._id,
            resume="allow" if mode == "online" else None,
            dir=self._run_dir,
            project=project_of(names),
            entity=names.entity,
            group=names.group,
            job_type=names.job_type,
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


def project_of(names: WandbConfig) -> str:
    return names.project or os.environ.get("WANDB_PROJECT", "sfdist")


def _picture(path: Path) -> wandb.Image | wandb.Video:
    return wandb.Video(str(path), format="gif") if path.suffix == ".gif" else wandb.Image(str(path))


def online_obstacle() -> str | None:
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
