"""A run's folder: choosing it, claiming it and writing its summary."""

import json
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sfdist.config.schema import RunConfig
from sfdist.errors import InputError

CONFIG = "config.yaml"
_RUN_ENTRIES = (
    CONFIG,
    "metrics.jsonl",
    "evaluations.jsonl",
    "summary.json",
    "checkpoints",
    "rllib",
)


@dataclass(frozen=True)
class Result:
    run_dir: Path
    summary: dict[str, Any]  # as in summary.json


def choose(requested: Path | None, name: str) -> Path:
    """The absolute path that a new run may use. Nothing is written yet."""
    if requested is None:
        label = re.sub(r"[^\w-]+", "-", name)
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        return Path.home() / "sfdist_results" / f"{label}-{stamp}"
    run_dir = requested.expanduser().resolve()
    if "working_dir_files" in run_dir.parts:
        raise InputError(
            f"run_dir: {requested} lies in Ray's copy of --working-dir, which Ray deletes; "
            "give an absolute path"
        )
    for entry in _RUN_ENTRIES:
        if (run_dir / entry).exists():
            raise _taken(run_dir, entry)
    return run_dir


@contextmanager
def claim(run_dir: Path, config: RunConfig) -> Iterator[None]:
    """Write the config. Of two runs that race for one folder, only one gets past here.

    A run that fails with nothing to show gives the folder back, so a corrected command can use it.
    """
    text = yaml.dump(
        config.model_dump(mode="json"), Dumper=_Dumper, sort_keys=False, allow_unicode=True
    )
    try:
        run_dir.mkdir(parents=True, exist_ok=True)
        with (run_dir / CONFIG).open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if (run_dir / CONFIG).is_file():
            raise _taken(run_dir, CONFIG) from None
        raise InputError(f"run_dir: cannot write to {run_dir}: {error.strerror}") from None
    try:
        yield
    finally:
        if not any((run_dir / entry).exists() for entry in _RUN_ENTRIES if entry != CONFIG):
            (run_dir / CONFIG).unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    partial = path.with_name(f".{path.name}")
    partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


def _taken(run_dir: Path, entry: str) -> InputError:
    return InputError(f"run_dir: {run_dir} already holds a run ({entry}); choose another folder")


class _Dumper(yaml.SafeDumper):
    """Quotes text such as 1e3, which PyYAML leaves bare and the reader would take for a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d_.]+[eE][-+]?\d+$"), list("-+.0123456789")
)
_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)
