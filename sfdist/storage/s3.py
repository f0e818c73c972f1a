"""A Store on S3. A draft is committed by the put of its manifest, and a lease is the lock.

A writer may be held up between renewing its lease and that put, for long enough to lose the lease.
So the put is conditional, and the next holder first puts an empty manifest into each draft.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from sfdist.base.errors import SfdistError
from sfdist.base.paths import cache_folder
from sfdist.base.s3_path import S3Path
from sfdist.storage import parts
from sfdist.storage.lease import Lease
from sfdist.storage.store import LOCK, MANIFEST, NUMBERED, Names, Store

_Part = tuple[int, bytes, str | None]  # its offset, its content and its tag
_held: dict[S3Path, Lease] = {}  # by this process
_tails: dict[S3Path, _Part] = {}  # the last of each file that it adds to


@dataclass(frozen=True)
class S3Store(Store):
    path: S3Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Store:
        return S3Store(self.path / name)

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def put(self, name: str, content: bytes) -> None:
        _tails.pop(self.path / name, None)
        (self.path / name).write_bytes(content, self._require_leases)

    def append(self, name: str, content: bytes) -> None:
        """Only the last part is put again. The holder of a lease joins the parts as it leaves."""
        is_held = any(self._leases())
        offset, before, tag = self._last_part(name)
        if is_held and len(before) >= parts.PART_BYTES:
            offset, before, tag = offset + len(before), b"", None
        self._require_leases()  # only now, as the read may have waited out an outage
        path = self.path / parts.part_name(name, offset)
        if not (tag := path.write_if(before + content, tag)):
            raise _taken_over(path)
        if is_held:
            _tails[self.path / name] = offset, before + content, tag

    @contextmanager
    def log(self, name: str) -> Iterator[TextIO]:
        with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
            try:
                yield file
            finally:
                file.seek(0)
                self.append(name, file.read().encode())

    def list(self) -> Names:
        return sorted({key.partition("/")[0] for key in self.path.objects()})

    def delete(self, name: str) -> None:
        _tails.pop(self.path / name, None)
        (self.path / name).unlink(self._require_leases)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                self.put(path.relative_to(folder).as_posix(), path.read_bytes())

    def scratch(self) -> Path:
        return cache_folder("runs", self.path.bucket, self.path.key)

    @contextmanager
    def hold(self, wait_s: float) -> Iterator[None]:
        with Lease(self.path / LOCK, wait_s) as _held[self.path]:
            try:
                yield
            finally:
                with suppress(SfdistError):  # else the next holder joins them
                    self._join_parts()
                del _held[self.path]

    @contextmanager
    def drafting(self, name: str, manifest: Callable[[], bytes]) -> Iterator[Store]:
        path = self._writable(name) / MANIFEST
        void = path.listed()  # of an earlier draft of this name
        yield self / name
        for lease in self._leases():
            lease.renew()
        if not path.write_if(manifest(), void.tag if void else None):
            raise _taken_over(path)

    def committed(self) -> Names:
        found = self.path.objects().items()
        whole = (key for key, listed in found if key.endswith(f"/{MANIFEST}") and listed.size)
        return [key.partition("/")[0] for key in whole]

    def void_drafts(self) -> None:
        for name in set(self.list()) - set(self.committed()):
            if re.fullmatch(NUMBERED, name):
                (self._writable(name) / MANIFEST).write_if(b"", None)

    def delete_folder(self, name: str) -> None:
        for key in sorted((self.path / name).objects(), key=MANIFEST.__ne__):
            self.delete(f"{name}/{key}")

    def _last_part(self, name: str) -> _Part:
        if self.path / name in _tails:
            return _tails.pop(self.path / name)
        parts.join(self, name)
        with suppress(FileNotFoundError):
            return 0, *(self.path / name).read_tagged()
        return 0, b"", None

    def _join_parts(self) -> None:
        for path in [each for each in _tails if each.parent == self.path]:
            del _tails[path]
        for name in self.list():
            if name.endswith(parts.SUFFIX):
                parts.join(self, name.removesuffix(parts.SUFFIX))

    def _writable(self, name: str) -> S3Path:
        self._require_leases()
        return self.path / name

    def _require_leases(self) -> None:
        for lease in self._leases():
            lease.require()

    def _leases(self) -> Iterator[Lease]:
        return (lease for held, lease in _held.items() if f"{self}/".startswith(f"{held}/"))


def _taken_over(path: S3Path) -> SfdistError:
    return SfdistError(f"run_dir: another process has taken over, so {path} was not written")
