"""A lock on an S3 prefix, which lapses when its holder stops renewing it.

A contender times the lapse on its own clock, so no two machines' clocks are compared. A free
lock is empty and not deleted, as some releases of MinIO let any condition pass on an absent key.
"""

import re
import secrets
import threading
import time
import warnings
from contextlib import suppress
from typing import Self

from sfdist.base.errors import InputError, SfdistError, SfdistWarning
from sfdist.base.s3_path import Listed, S3Path

LAPSE_S = 20.0
_RENEWALS = 8  # in that time


class Lease:
    def __init__(self, path: S3Path, wait_s: float) -> None:
        """Waits for a dead holder's to lapse, and `wait_s` for a live holder to let go."""
        self._path, self._wait_s = path, wait_s
        self._tag: str | None = None
        self._renewed_at = 0.0
        self._mutex, self._is_released = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        with suppress(FileNotFoundError):
            if not re.fullmatch(rb"([0-9a-f]{32})?", self._path.read_bytes()):
                raise InputError(
                    f"{self._path}: is no run's lease; move it or choose another place"
                )
        began = since = time.monotonic()
        seen, is_alive = self._path.listed(), False
        while not ((_is_free(seen) or time.monotonic() - since > LAPSE_S) and self._take(seen)):
            if is_alive and time.monotonic() - began >= self._wait_s:
                raise BlockingIOError
            time.sleep(LAPSE_S / _RENEWALS / 4)
            if (found := self._path.listed()) != seen:
                seen, since, is_alive = found, time.monotonic(), not _is_free(found)
            elif time.monotonic() - since > 2 * LAPSE_S / _RENEWALS:
                message = (
                    f"{self._path} is left from a run that stopped. It lapses in {LAPSE_S:g} s."
                )
                warnings.warn(message, SfdistWarning, stacklevel=1)
        self._require_conditions(was_there=seen is not None)
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_released.set()
        with self._mutex, suppress(SfdistError):  # it will lapse
            if self._is_mine():
                self._path.write_if(b"", self._tag)
            self._tag = None

    def renew(self) -> None:
        with self._mutex:
            if not (self._is_mine() and self._write(self._tag)):
                raise SfdistError(
                    f"run_dir: another process has taken over {self._path.parent}, as this one did "
                    f"not renew its lease for {LAPSE_S:g} s. This one saves nothing more"
                )

    def require(self) -> None:
        """Asks the store only if another process could by now be about to take it."""
        if self._tag is None or time.monotonic() - self._renewed_at > LAPSE_S / 2:
            self.renew()

    def _keep(self) -> None:
        while self._tag and not self._is_released.wait(LAPSE_S / _RENEWALS):
            with suppress(SfdistError):  # the next write finds out for itself
                self.renew()

    def _is_mine(self) -> bool:
        """The condition of a put is not enough, in case someone has deleted the lock."""
        found = self._path.listed() if self._tag else None
        if not (found and found.tag == self._tag):
            self._tag = None
        return self._tag is not None

    def _take(self, seen: Listed | None) -> bool:
        return self._write(seen.tag if seen else None)

    def _require_conditions(self, was_there: bool) -> None:
        """A store that ignores them would let two writers in, and tell neither."""
        if any(self._path.write_if(_fresh(), tag) for tag in (None, f'"{"0" * 32}"')):
            if was_there:
                self._path.write_bytes(b"")
            else:
                self._path.unlink()
            raise InputError(
                f"run_dir: the store of {self._path.parent} ignores the conditions If-Match and "
                "If-None-Match on a write, so a second writer could destroy the run. Choose "
                "another store, or a disk"
            )

    def _write(self, expected: str | None) -> bool:
        asked_at = time.monotonic()
        self._tag = self._path.write_if(_fresh(), expected)
        self._renewed_at = asked_at
        return self._tag is not None


def _fresh() -> bytes:
    """A tag is a digest of the content, so that must differ each time."""
    return secrets.token_hex(16).encode()


def _is_free(lock: Listed | None) -> bool:
    return lock is None or not lock.size
