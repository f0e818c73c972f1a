"""Checkpoints that are complete or absent. docs/run-folder.md gives the format."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from sfdist.errors import InputError

FORMAT_VERSION = 1
_KEPT = 3  # a reader that has just found the newest must have time to open it
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Checkpoint:
    env_steps: int
    files: dict[str, bytes]


def save(run_dir: Path, checkpoint: Checkpoint) -> None:
    """Write under a hidden name, flush to disk, then rename."""
    folder = run_dir / "checkpoints"
    partial = folder / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    manifest = {
        "format_version": FORMAT_VERSION,
        "env_steps": checkpoint.env_steps,
        "sha256": {name: _digest(data) for name, data in checkpoint.files.items()},
    }
    for name, data in (*checkpoint.files.items(), (_MANIFEST, json.dumps(manifest).encode())):
        with (partial / name).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    earlier = _saved(run_dir)
    number = _number(earlier[-1]) + 1 if earlier else 1
    partial.rename(folder / f"{number:06d}-step-{checkpoint.env_steps}")
    for old in earlier[: 1 - _KEPT]:
        shutil.rmtree(old.rename(partial))


def load_latest(run_dir: Path) -> Checkpoint:
    saved = _saved(run_dir)
    if not saved:
        cause = "holds no checkpoint" if run_dir.is_dir() else "no such folder"
        raise InputError(f"{run_dir}: {cause}; give the run_dir of a run that has begun to learn")
    return _read(saved[-1])


def _read(folder: Path) -> Checkpoint:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
        if not is_newer:
            digests, env_steps = manifest["sha256"], manifest["env_steps"]
            files = {name: (folder / name).read_bytes() for name in digests}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: the checkpoint is damaged: {error}") from None
    if is_newer:
        raise InputError(
            f"{folder}: has format {manifest['format_version']}, but this sfdist reads formats up "
            f"to {FORMAT_VERSION}; upgrade sfdist"
        )
    for name, data in files.items():
        if _digest(data) != digests[name]:
            raise InputError(f"{folder / name}: the checkpoint is damaged: wrong checksum")
    return Checkpoint(env_steps, files)


def _saved(run_dir: Path) -> list[Path]:
    return sorted((run_dir / "checkpoints").glob("[0-9]*-step-*"), key=_number)


def _number(folder: Path) -> int:
    return int(folder.name.partition("-")[0])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
