"""A Store on a POSIX file system. A rename commits a draft, and `flock` is the lock."""

import errno
import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from sfdist.base.errors import InputError
from sfdist.storage.store import LOCK, MANIFEST, Names, Store


@dataclass(frozen=True)
class DiskStore(Store):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Store:
        return DiskStore(self.path / name)

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def put(self, name: str, content: bytes) -> None:
        self.path.mkdir(exist_ok=True)
        partial = self.path / f".{name}.{secrets.token_hex(4)}"
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path / name)
            _sync(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def append(self, name: str, content: bytes) -> None:
        size = path.stat().st_size if (path := self.path / name).exists() else 0
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError:
            if path.exists():
                os.truncate(path, size)  # a full disk takes half a line
            raise

    def log(self, name: str) -> TextIO:
        return (self.scratch() / name).open("a", buffering=1, encoding="utf-8")

    def list(self) -> Names:
        return [path.name for path in self.path.glob("*")]

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        yield self.scratch()

    def scratch(self) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path

    @contextmanager
    def hold(self, wait_s: float) -> Iterator[None]:
        """The kernel frees the lock however the process ends."""
        with (self.scratch() / LOCK).open("a") as file:
            deadline = time.monotonic() + wait_s
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    self._lock(file.fileno())
                    break
                time.sleep(0.2)
            self._lock(file.fileno())
            yield

    @contextmanager
    def drafting(self, name: str, manifest: Callable[[], bytes]) -> Iterator[Store]:
        with self.hidden_until(name) as hidden:
            yield (draft := DiskStore(hidden))
            draft.put(MANIFEST, manifest())

    @contextmanager
    def hidden_until(self, name: str) -> Iterator[Path]:
        """A folder to fill, which gets this name if that succeeds."""
        self.void_drafts()
        (hidden := self._hidden()).mkdir(parents=True)
        try:
            yield hidden
            hidden.rename(self.path / name)
            _sync(self.path)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)

    def committed(self) -> Names:
        return [name for name in self.list() if not name.startswith(".")]

    def void_drafts(self) -> None:
        for abandoned in self.path.glob(".partial-" + "[0-9a-f]" * 8):
            shutil.rmtree(abandoned, ignore_errors=True)

    def delete_folder(self, name: str) -> None:
        shutil.rmtree((self.path / name).rename(self._hidden()), ignore_errors=True)

    def _hidden(self) -> Path:
        """A new name each time, since an actor of a killed run may still be writing to the last."""
        return self.path / f".partial-{secrets.token_hex(4)}"

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            raise InputError(
                f"run_dir: the file system of {self.path} has no flock. If it is a mounted bucket, "
                "give run_dir=s3://bucket/prefix"
            ) from None


def _sync(folder: Path) -> None:
    """Names too must reach the disk, before older checkpoints are removed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
