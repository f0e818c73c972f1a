"""A lock on an S3 prefix, which lapses when its holder stops renewing it.

A contender times the lapse on its own clock, so no two machines' clocks are compared.
"""

import re
import secrets
import threading
import time
import warnings
from contextlib import suppress
from typing import Self

from sfdist.base.errors import InputError, SfdistError, SfdistWarning
from sfdist.base.s3_path import S3Path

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
            if not re.fullmatch(rb"[0-9a-f]{32}", self._path.read_bytes()):
                raise InputError(
                    f"{self._path}: is no run's lease; move it or choose another place"
                )
        began = since = time.monotonic()
        seen, is_alive = self._current_tag(), False
        while not ((seen is None or time.monotonic() - since > LAPSE_S) and self._write(seen)):
            if is_alive and time.monotonic() - began >= self._wait_s:
                raise BlockingIOError
            time.sleep(LAPSE_S / _RENEWALS / 4)
            if (tag := self._current_tag()) != seen:
                seen, since, is_alive = tag, time.monotonic(), tag is not None
            elif time.monotonic() - since > 2 * LAPSE_S / _RENEWALS:
                message = (
                    f"{self._path} is left from a run that stopped. It lapses in {LAPSE_S:g} s."
                )
                warnings.warn(message, SfdistWarning, stacklevel=1)
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_released.set()
        with suppress(SfdistError):  # it is another's, or will lapse
            self.renew()
            self._path.unlink()

    def renew(self) -> None:
        with self._mutex:
            if self._tag is None or not self._write(self._tag):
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

    def _write(self, expected: str | None) -> bool:
        """Fresh content each time, as the tag is a digest of it."""
        asked_at = time.monotonic()
        self._tag = self._path.write_if(secrets.token_hex(16).encode(), expected)
        self._renewed_at = asked_at
        return self._tag is not None

    def _current_tag(self) -> str | None:
        found = self._path.listed()
        return found.tag if found else None
