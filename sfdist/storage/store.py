"""Where checkpoints are kept. Every read and write of one goes through a Store."""

import fcntl
import os
import secrets
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

LOCK = ".lock"
Content = bytes | Callable[[BinaryIO], None]


class Store(ABC):
    """A folder of files. It can be sent to another process, and `str` of it says where it is."""

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @abstractmethod
    def __truediv__(self, name: str) -> "Store":
        """A folder inside this one."""

    @abstractmethod
    def open(self, name: str) -> BinaryIO: ...

    @abstractmethod
    def put(self, name: str, content: Content) -> None:
        """Returns once the file would survive a crash."""

    @abstractmethod
    def list(self) -> list[str]:
        """The names in the folder, or none if it is absent."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """A folder inside this one. No reader finds it half gone."""

    @abstractmethod
    def creating(self, name: str) -> AbstractContextManager["Store"]:
        """A folder to fill, which readers find under this name only if that succeeds."""

    @abstractmethod
    def hold(self, wait_s: float) -> AbstractContextManager[None]:
        """Keeps other processes out, or raises BlockingIOError if one is there."""


@dataclass(frozen=True)
class DiskStore(Store):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Store:
        return DiskStore(self.path / name)

    def open(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    def put(self, name: str, content: Content) -> None:
        with (self.path / name).open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)
            file.flush()
            os.fsync(file.fileno())

    def list(self) -> list[str]:
        return [path.name for path in self.path.glob("*")]

    def delete(self, name: str) -> None:
        shutil.rmtree((self.path / name).rename(self._hidden()), ignore_errors=True)

    @contextmanager
    def creating(self, name: str) -> Iterator[Store]:
        for abandoned in self.path.glob(".partial*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        (hidden := self._hidden()).mkdir(parents=True)
        try:
            yield DiskStore(hidden)
            _sync(hidden)
            hidden.rename(self.path / name)
            _sync(self.path)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)

    @contextmanager
    def hold(self, wait_s: float) -> Iterator[None]:
        """The kernel frees the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / LOCK).open("a") as file:
            deadline = time.monotonic() + wait_s
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.2)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

    def _hidden(self) -> Path:
        """A new name each time, since an actor of a killed run may still be writing to the last."""
        return self.path / f".partial-{secrets.token_hex(4)}"


def store_at(location: Path) -> Store:
    return DiskStore(location)


def _sync(folder: Path) -> None:
    """Names too must reach the disk, before older checkpoints are removed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
