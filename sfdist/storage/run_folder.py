"""A run's folder: choosing it, holding it against other processes and writing its files."""

import errno
import json
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sfdist.base.errors import InputError, SfdistError
from sfdist.base.paths import Location, local_path, location
from sfdist.config.files import read_yaml, to_yaml
from sfdist.config.loading import CONFIG, STARTS, Schema, load, require_whole
from sfdist.config.schema import RunConfig
from sfdist.storage import checkpoint, ownership, parts
from sfdist.storage.store import LOCK
from sfdist.storage.stores import store_at

SUMMARY, FRONT, SWEEP = "summary.json", "pareto_front.json", "sweep.json"
FIGURES, VIDEO = "figures", "rollout.gif"
_RESULTS = ("metrics.jsonl", "evaluations.jsonl", SUMMARY, "checkpoints", "agents", "rllib", SWEEP)
_BY_PRODUCTS = rf"{FIGURES}|best|labelled_steps\.npz|summary-step-\d+\.json"
_IN_EVERY_START = '"env_steps": '


@dataclass(frozen=True)
class Result:
    """What `train` returns: the `run_dir`, and as `summary` the content of `summary.json`."""

    run_dir: Location
    summary: dict[str, Any]


def choose(requested: Location | None, name: str) -> Location:
    """The absolute path of the run. Nothing is written yet."""
    if requested is None:
        label = re.sub(r"[^\w-]+", "-", name)
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        return local_path(Path.home() / "sfdist_results" / f"{label}-{stamp}")
    run_dir = location(requested.expanduser().resolve())
    if isinstance(run_dir, Path) and "working_dir_files" in run_dir.parts:
        raise InputError(
            f"run_dir: {requested} lies in Ray's copy of --working-dir, which Ray deletes; "
            "give an absolute path"
        )
    return run_dir


@contextmanager
def hold(run_dir: Location, wait_s: float = 0) -> Iterator[None]:
    """Keep other processes out.

    A run that fails with nothing to show gives the folder back, so a corrected command can use it.
    """
    with ExitStack() as stack:
        try:
            is_new, had_lock = not run_dir.exists(), (run_dir / LOCK).exists()
            stack.enter_context(store_at(run_dir).hold(max(wait_s, _least_wait_s())))
            checkpoint.void_drafts(run_dir)
        except BlockingIOError:
            raise InputError(f"run_dir: another process is running in {run_dir}") from None
        except OSError as error:
            raise InputError(f"run_dir: cannot write to {run_dir}: {error.strerror}") from None
        leftovers = [name for name in (CONFIG, STARTS, FRONT) if not (run_dir / name).exists()]
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise SfdistError(_full_disk(run_dir, error)) from None
        finally:
            if not (_results(run_dir) or _by_products(run_dir)):
                for name in leftovers:
                    delete(run_dir / name)
            has_begun = (run_dir / CONFIG).exists() and (run_dir / STARTS).exists()
            if not (had_lock or has_begun or (run_dir / SWEEP).exists()):
                delete(run_dir / LOCK)
                with suppress(OSError):
                    if is_new and isinstance(run_dir, Path):
                        run_dir.rmdir()


def _least_wait_s() -> float:
    """A retry on Kubernetes may start while the pods of the last try still hold the folder."""
    try:
        return float(os.environ.get("SFDIST_LOCK_WAIT_S", 0))
    except ValueError:
        raise InputError("SFDIST_LOCK_WAIT_S: must be a number of seconds") from None


def earlier_config(run_dir: Location, schema: type[Schema]) -> Schema | None:
    """Of the run that the folder holds, if it holds one. Refuses files that a run would replace."""
    ownership.require_room_for_report(run_dir)
    if not (run_dir / CONFIG).exists():
        # A folder named replay may stay, as the run's files there are named by their digests.
        files = [name for name in (FRONT, "replay") if (run_dir / name).is_file()]
        if taken := _results(run_dir) + _by_products(run_dir) + files:
            raise InputError(
                f"run_dir: {run_dir} holds {taken[0]} but no {CONFIG}, and a run keeps its own "
                "files under that name; move it or choose another folder"
            )
        ownership.require_replaceable(run_dir / STARTS, _IN_EVERY_START)
        return None
    if not (_results(run_dir) or (run_dir / STARTS).exists()):
        raise InputError(
            f"run_dir: {run_dir} holds a {CONFIG} that no run wrote, and that a run would replace; "
            "rename it or choose another folder"
        )
    require_whole(read_yaml(run_dir / CONFIG), run_dir / CONFIG)
    try:
        return load(schema, run_dir / CONFIG, ())
    except InputError as error:
        first = str(error).splitlines()[0]
        raise InputError(f"run_dir: {run_dir} holds a run of another kind ({first})") from None


def write_config(run_dir: Location, config: RunConfig) -> None:
    write_text(run_dir / CONFIG, to_yaml(config.model_dump(mode="json")))


def write_json(path: Location, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_summary(run_dir: Location) -> dict[str, Any] | None:
    """That of a finished run."""
    path = run_dir / SUMMARY
    summary = read_json(path) if path.exists() else None
    if path.exists() and not (isinstance(summary, dict) and "env_steps" in summary):
        raise InputError(f"{path}: is not the summary of a run; restore or delete it")
    return summary


def clock_of(row: Mapping[str, Any]) -> int:
    """How far a run had come: its steps or, if it takes none, its updates."""
    return int(row["env_steps"] or row.get("updates", 0))


def read_json(path: Location) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: is damaged ({error}); restore or delete it") from None


def write_text(path: Location, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Location, content: bytes) -> None:
    """Whole or not at all."""
    store_at(path.parent).put(path.name, content)


def delete(path: Location) -> None:
    store_at(path.parent).delete(path.name)


def _results(run_dir: Location) -> list[str]:
    return [name for name in _RESULTS if (run_dir / name).exists()]


def _by_products(run_dir: Location) -> list[str]:
    """Not an empty folder, which may be a link to a larger disk."""
    names = (name for name in store_at(run_dir).list() if re.fullmatch(_BY_PRODUCTS, name))
    return sorted(name for name in names if ownership.holds_anything(run_dir / name))


def _full_disk(run_dir: Location, error: OSError) -> str:
    newest = checkpoint.newest_folder(run_dir)
    kept = (
        f"The last good checkpoint, {newest.name}, is kept" if newest else "Nothing was saved yet"
    )
    return (
        f"the disk of {run_dir} is full ({error.strerror}). {kept}. "
        "Free some space or move the folder, then run the same command on it to go on"
    )


def append_line(path: Location, row: Mapping[str, Any]) -> None:
    store_at(path.parent).append(path.name, (json.dumps(row, allow_nan=False) + "\n").encode())


def whole_rows(path: Location) -> list[dict[str, Any]]:
    """The rows of a file that is to be added to. A line that a kill tore is cut off the file."""
    parts.join(store_at(path.parent), path.name)  # a copy from S3 may have some
    if torn := (content := _content(path)).rpartition(b"\n")[2]:
        write_bytes(path, content.removesuffix(torn))
    return read_rows(path)


def delete_rows(path: Location) -> None:
    parts.join(store_at(path.parent), path.name)
    delete(path)


def _content(path: Location) -> bytes:
    return parts.read_whole(store_at(path.parent), path.name)


def read_rows(path: Location) -> list[dict[str, Any]]:
    """Without a last line that another process may still be writing."""
    lines = _content(path).split(b"\n")[:-1]
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError):
            raise InputError(
                f"{path}, line {number}: is not a JSON object; mend or delete it"
            ) from None
    return rows
