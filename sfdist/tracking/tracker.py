"""Sends each row of metrics to `metrics.jsonl`, W&B and the console."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from sfdist.base.errors import Halt
from sfdist.config.schema import RunConfig
from sfdist.storage.jsonl import append_line


class Display(Protocol):
    def show(self, row: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...


class Tracker:
    """`step` names the metric that charts use as their x-axis."""

    def __init__(self, config: RunConfig, run_dir: Path, display: Display, step: str) -> None:
        self._path = run_dir / "metrics.jsonl"
        self._display = display
        self._wandb = None
        mode: str = config.wandb.mode
        if mode == "auto" and os.environ.get("WANDB_MODE") in ("offline", "disabled"):
            mode = os.environ["WANDB_MODE"]
        if mode != "disabled":
            from sfdist.tracking.wandb_run import WandbRun  # a second to import

            self._wandb = WandbRun(config, run_dir, mode, step)

    @property
    def takes_media(self) -> bool:
        return self._wandb is not None

    def log(self, row: Mapping[str, float], pictures: Sequence[Path] = ()) -> None:
        append_line(self._path, row)
        self._display.show(row)
        if self._wandb:
            self._wandb.log(row, pictures)

    def show(self, row: Mapping[str, float]) -> None:
        self._display.show(row)

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        if self._wandb:
            self._wandb.log_table(name, rows)

    def log_image(self, path: Path) -> None:
        if self._wandb:
            self._wandb.log_image(path)

    def log_agent(self, folder: Path) -> None:
        if self._wandb:
            self._wandb.log_agent(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._display.close()
        if self._wandb:
            self._wandb.close(failed=failure not in (None, Halt))
