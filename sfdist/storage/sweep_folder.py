"""A sweep's folder: the list of its trials, and how far each one's own folder says it has come."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Self

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.loading import CONFIG
from sfdist.storage import ownership, run_folder
from sfdist.storage.run_folder import read_rows

FORMAT_VERSION = 1
LOG, ERROR, VALIDATION = "log.txt", "error.txt", "validation.jsonl"  # in a trial's folder


class Status(StrEnum):
    FINISHED = "finished"
    UNFINISHED = "unfinished"
    STOPPED = "stopped early"
    FAILED = "failed"
    MISSING = "missing"


@dataclass(frozen=True)
class Entry:
    folder: str
    setting: str
    seed: int
    total_steps: int  # updates on a data set; 0 for model-features, whose length is not fixed


@dataclass(frozen=True)
class Listing:
    command: str
    metric: str | None
    goal: str | None
    trials: list[Entry]

    def write(self, folder: Location) -> None:
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        run_folder.write_json(folder / run_folder.SWEEP, content)

    @classmethod
    def read(cls, folder: Location) -> Self:
        path = folder / run_folder.SWEEP
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) <= FORMAT_VERSION:
                return cls(**content | {"trials": [Entry(**each) for each in content["trials"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: is not a sweep's list of trials ({error!r})") from None
        raise InputError(f"{path}: has format {version}, which needs a newer sfdist")


def require_room(folder: Location, trials: Iterable[Entry]) -> None:
    """Refuses files that the sweep would replace, or add to, and did not write."""
    ownership.require_room_for_report(folder)
    earlier = Listing.read(folder).trials if (folder / run_folder.SWEEP).exists() else []
    for trial in sorted({each.folder for each in trials} - {each.folder for each in earlier}):
        for name in LOG, ERROR, VALIDATION:
            if (path := folder / trial / name).exists() and not (folder / trial / CONFIG).exists():
                raise ownership.in_the_way(path)


def status_of(folder: Location, total_steps: int) -> Status:
    summary = run_folder.read_summary(folder)
    if summary and total_steps in (summary["env_steps"], run_folder.clock_of(summary)):
        return Status.FINISHED
    if (folder / ERROR).exists():
        return Status.FAILED
    if any(row["stopped"] for row in read_rows(folder / VALIDATION)[-1:]):
        return Status.STOPPED
    return Status.UNFINISHED if (folder / "metrics.jsonl").exists() else Status.MISSING


def cause_of_failure(folder: Location) -> str:
    """The last line says most, in a traceback too."""
    return (folder / ERROR).read_text(encoding="utf-8").strip().rpartition("\n")[2]
