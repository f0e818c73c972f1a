"""An object or a prefix on S3, with the part of `pathlib.Path` that sfdist reads through."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from sfdist.base.errors import InputError
from sfdist.base.s3_client import request

_PARTS_AT_ONCE = 2  # of an upload; each more would take longer over a slow link


class Listed(NamedTuple):
    size: int
    tag: str  # changes with the content


@dataclass(frozen=True, order=True)
class S3Path:
    """It is no `os.PathLike`, so that nothing can take it for a local folder named s3:."""

    bucket: str
    key: str

    @classmethod
    def parse(cls, text: str) -> Self:
        bucket, _, key = text[len("s3://") :].partition("/")
        if "@" in bucket or ":" in bucket or re.search(r"\?\w[\w-]*=", key):  # may be secret
            raise InputError(
                "an s3:// path names only a bucket and a prefix. Give the credentials and the "
                "server in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
            )
        parts = [part for part in key.split("/") if part not in ("", ".")]
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or ".." in parts or not key.isprintable():
            raise InputError(f"{text!r} is not of the form s3://bucket/prefix")
        return cls(bucket, "/".join(parts))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.bucket, f"{self.key}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.bucket, self.key.rpartition("/")[0])

    def resolve(self) -> Self:
        return self

    expanduser = absolute = resolve

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self.listed() is not None

    def is_dir(self) -> bool:
        return bool(self._request(lambda store: next(store.list(self.key, chunk_size=1), None)))

    def listed(self) -> Listed | None:
        with suppress(FileNotFoundError):
            if self.key:
                found = self._request(lambda store: store.head(self.key))
                return Listed(found["size"], found["e_tag"])
        return None

    def objects(self) -> dict[str, Listed]:
        """All that lie under this prefix, by the rest of their keys."""
        found, start = self._request(lambda store: store.list(self.key).collect()), len(self.key)
        return {
            key: Listed(each["size"], each["e_tag"])
            for each in found
            if (key := each["path"][start:].lstrip("/"))  # consoles mark a folder with an object
        }

    def read_bytes(self) -> bytes:
        return self.read_tagged()[0]

    def read_text(self, encoding: str) -> str:
        return self.read_bytes().decode(encoding)

    def read_tagged(self) -> tuple[bytes, str]:
        def get(store: Any) -> tuple[bytes, str]:
            tag = (found := store.get(self.key)).meta["e_tag"]
            return bytes(found.bytes()), tag

        return self._request(get)

    def download(self, path: Path) -> None:
        def stream(store: Any) -> None:
            with path.open("wb") as file:
                file.writelines(store.get(self.key))

        path.parent.mkdir(parents=True, exist_ok=True)
        self._request(stream)

    def write_bytes(
        self, content: bytes, before_each_try: Callable[[], None] | None = None
    ) -> None:
        def put(store: Any) -> None:
            store.put(self.key, content, max_concurrency=_PARTS_AT_ONCE)

        self._request(put, before_each_try)

    def write_if(self, content: bytes, tag: str | None) -> str | None:
        """If the object has this tag, or with None is absent. Returns its new tag if it did."""
        mode = "create" if tag is None else {"e_tag": tag}
        with suppress(FileExistsError, FileNotFoundError):
            return self._request(lambda store: store.put(self.key, content, mode=mode))["e_tag"]
        with suppress(FileNotFoundError):  # a first try may have arrived, and its answer been lost
            found, tag = self.read_tagged()
            return tag if found == content else None
        return None

    def unlink(self, before_each_try: Callable[[], None] | None = None) -> None:
        with suppress(FileNotFoundError):
            self._request(lambda store: store.delete(self.key), before_each_try)

    def _request(self, send: Any, before_each_try: Callable[[], None] | None = None) -> Any:
        def attempt(store: Any) -> Any:
            if before_each_try:
                before_each_try()
            return send(store)

        return request(self.bucket, self.key, attempt)
