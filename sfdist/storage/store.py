"""Where a run's files are kept. Every write to its folder goes through a Store."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TextIO

LOCK, MANIFEST = ".lock", "manifest.json"
NUMBERED = r"\d{6,}-step-\d+"  # the name of a draft, and of the checkpoint that it becomes
Names = list[str]


class Store(ABC):
    """A folder of files. It can be sent to another process, and `str` of it says where it is."""

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @abstractmethod
    def __truediv__(self, name: str) -> "Store":
        """A folder inside this one."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def put(self, name: str, content: bytes) -> None:
        """Whole or not at all. Returns once the file would survive a crash."""

    @abstractmethod
    def append(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def log(self, name: str) -> AbstractContextManager[TextIO]:
        """A stream that adds to a file, at the latest when it is closed."""

    @abstractmethod
    def list(self) -> Names:
        """The names in the folder, or none if it is absent."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """A file, if it is there."""

    @abstractmethod
    def staging(self) -> AbstractContextManager[Path]:
        """A local folder for a library to write to. Its files end up in this one."""

    @abstractmethod
    def scratch(self) -> Path:
        """A local folder for files that serve only the machine that wrote them."""

    @abstractmethod
    def hold(self, wait_s: float) -> AbstractContextManager[None]:
        """Keeps other processes out, or raises BlockingIOError if one is there."""

    @abstractmethod
    def drafting(self, name: str, manifest: Callable[[], bytes]) -> AbstractContextManager["Store"]:
        """A folder to fill. If that succeeds, it gets its manifest and is committed."""

    @abstractmethod
    def committed(self) -> Names:
        """The folders in this one that are no drafts."""

    @abstractmethod
    def void_drafts(self) -> None:
        """No process can then commit one that it has begun."""

    @abstractmethod
    def delete_folder(self, name: str) -> None:
        """No reader finds it committed and half gone."""
