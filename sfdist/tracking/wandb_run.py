"""A W&B run that never prompts, never hangs and never stops the training."""

import json
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import requests
import wandb

from sfdist.base.paths import Location
from sfdist.config.schema import RunConfig, WandbConfig
from sfdist.storage import run_folder
from sfdist.storage.run_folder import whole_rows
from sfdist.storage.stores import store_at
from sfdist.tracking.console import say

_PROBE_TIMEOUT_S = 4
_INIT_TIMEOUT_S = 20
_FINISH_TIMEOUT_S = 24  # with a probe, a stalled server then costs under 30 s


class WandbRun:
    def __init__(self, config: RunConfig, run_dir: Location, mode: str, step: str) -> None:
        self._config, self._run_dir = config, run_dir
        self._run: wandb.Run | None = None
        self._has_failed = self._is_stalled = False
        self._local = store_at(run_dir).scratch()
        # An artifact waits there for its upload, which for an offline run outlasts a pod's disk.
        data_dir = os.environ.get("WANDB_DATA_DIR", str(self._local / "wandb"))
        self._staging, id_file = {"WANDB_DATA_DIR": data_dir}, run_dir / "wandb" / "run-id"
        self._id = id_file.read_text("utf-8") if id_file.exists() else ""
        self._goes_on = bool(self._id)
        if not self._goes_on:
            self._id = os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)
            run_folder.write_text(id_file, self._id)
        earlier_starts = sorted(self._local.glob(f"wandb/*run-*-{self._id}"))
        self._has_earlier_logs = bool(earlier_starts)
        with self._guard():
            self._run = self._start(mode)
            self._run.define_metric(step)
            self._run.define_metric("*", step_metric=step)
            self._send_lost_rows(self._run, earlier_starts)

    def log(self, row: Mapping[str, float], pictures: Sequence[Path]) -> None:
        if self._run and not self._has_failed:
            with self._guard():
                self._run.log(dict(row) | {path.stem: _picture(path) for path in pictures})

    def log_agent(self, folder: Path) -> None:
        if self._run and self._takes_files():
            with self._guard(), mock.patch.dict(os.environ, self._staging):
                artifact = wandb.Artifact(f"agent-{self._id}", type="model")
                artifact.add_dir(str(folder))
                self._run.log_artifact(artifact)

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        columns: list[Any] = list(dict.fromkeys(column for row in rows for column in row))
        table = wandb.Table(columns=columns, data=[list(map(row.get, columns)) for row in rows])
        self._summarise(name, table)  # in the summary, so that the history is the rows alone

    def log_image(self, path: Path) -> None:
        self._summarise(path.stem, _picture(path))

    def close(self, failed: bool) -> None:
        if self._run:
            with self._guard():
                folder = shlex.quote(str(Path(self._run.dir).parent))
                try:
                    self._run.finish(exit_code=int(failed))
                except TimeoutError:
                    command = f"wandb sync --no-skip-online {folder}"
                    say(f"Warning: W&B is stalled. To upload the rest later: {command}")
        if self._has_failed:  # else W&B would meet its dead service at exit, with a traceback
            with self._guard():
                wandb.teardown()

    def _takes_files(self) -> bool:
        """For each one W&B first asks its server a question, with a long timeout of its own."""
        if self._run and not (self._run.offline or self._has_failed or self._is_stalled):
            self._is_stalled = online_obstacle() is not None
            if self._is_stalled:
                say("Warning: W&B does not answer, so it gets no table or agent. The run has both.")
        return not (self._has_failed or self._is_stalled)

    def _summarise(self, name: str, value: Any) -> None:
        if self._run and self._takes_files():
            with self._guard(), mock.patch.dict(os.environ, self._staging):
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
        folder = shlex.quote(str(Path(run.dir).parent))
        order = ", after its earlier starts" * self._has_earlier_logs
        say(f"W&B is offline{reason}. To upload this run later{order}: wandb sync {folder}")
        return run

    def _send_lost_rows(self, run: wandb.Run, earlier_starts: list[Path]) -> None:
        """Those of `metrics.jsonl` that W&B had yet to send or write when a start ended."""
        rows = whole_rows(self._run_dir / "metrics.jsonl") if self._goes_on else []
        unsynced = [
            s for s in earlier_starts if "offline" in s.name and not any(s.glob("*.synced"))
        ]
        logs = earlier_starts if run.offline else unsynced
        held = {time for start in logs for time in _logged_times(start)}
        for step, row in enumerate(row for row in rows if row["wall_s"] not in held):
            # Online, W&B leaves out each step that its server already has.
            run.log(row, step=None if run.offline else step, commit=True)

    def _init(self, mode: Any) -> wandb.Run:
        names = self._config.wandb
        return wandb.init(
            mode=mode,
            id=self._id,
            resume="allow",  # offline too, so that `wandb sync` adds to what the server holds
            dir=self._local,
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
                finish_timeout_raises=True,
            ),
        )


def project_of(names: WandbConfig) -> str:
    """W&B's own settings hold what `wandb init` chose."""
    chosen = names.project or os.environ.get("WANDB_PROJECT") or wandb.setup().settings.project
    return chosen or "sfdist"


def own_mode() -> str:
    """As WANDB_MODE, `wandb offline` or `wandb disabled` has set it."""
    mode = os.environ.get("WANDB_MODE") or wandb.setup().settings.mode
    return {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}.get(mode, "online")


def _logged_times(start: Path) -> set[float]:
    """The `wall_s` of each row in the log of one start, which only W&B's own program reads."""
    words = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(start)]
    lines = subprocess.run(words, capture_output=True, text=True).stdout.splitlines()
    records = (json.loads(line) for line in lines if line.startswith("{"))
    return {each["history"]["item"].get("wall_s") for each in records if "history" in each}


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
