"""The named arrays in an .npz or HDF5 file, of which only the rows that are asked for are read."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.lib import format as npy

from sfdist.base.errors import InputError
from sfdist.base.extras import import_extra

SUFFIXES = ".npz", ".hdf5", ".h5"


class Array(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


Arrays = Mapping[str, Array]


@contextmanager
def arrays_in(path: Path) -> Iterator[Arrays]:
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                members = (name for name in archive.namelist() if name.endswith(".npy"))
                yield {name[:-4]: _NpyArray(archive.open(name)) for name in members}
        else:
            with import_extra("h5py", "data").File(path, "r") as file:
                yield dict(_datasets(file, "", ()))
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path.name} cannot be read: {error}") from None


def linked_files(arrays: Arrays) -> set[Path]:
    """Those that hold an HDF5 file's arrays, which its external links may put elsewhere."""
    return {Path(each.file.filename).resolve() for each in arrays.values() if hasattr(each, "file")}


def _datasets(group: Any, prefix: str, parents: tuple[Any, ...]) -> Iterator[tuple[str, Array]]:
    """h5py's own walk passes over links."""
    for name, item in group.items():
        if item is None:
            raise InputError(f"{prefix}{name} is a link that leads nowhere")
        if getattr(item, "shape", None) is not None:
            yield prefix + name, item
        elif isinstance(item, Mapping) and item not in (*parents, group):
            yield from _datasets(item, f"{prefix}{name}/", (*parents, group))


class _NpyArray:
    """A zip can only be read forwards, so parts are quick if each begins at the last one's end."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            is_first_version = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self._is_by_columns, self.dtype = read(file)
        except ValueError as error:
            raise EOFError(f"{file.name} has no header of an array ({error})") from None
        self._file, self._offset = file, file.tell()
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._last_row = b""  # consecutive parts share it, as one's next observation

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._is_by_columns:
            return self._whole[rows]
        start, stop, _ = rows.indices(self.shape[0])
        begin, size = self._offset + start * self._row_bytes, (stop - start) * self._row_bytes
        known = self._last_row if begin + self._row_bytes == self._file.tell() else b""
        content = known + self._read(begin + len(known), size - len(known))
        self._last_row = content[-self._row_bytes :]
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    @cached_property
    def _whole(self) -> np.ndarray:
        content = self._read(self._offset, self.shape[0] * self._row_bytes)
        return np.frombuffer(content, self.dtype).reshape(self.shape, order="F")

    def _read(self, begin: int, size: int) -> bytes:
        self._file.seek(begin)
        if len(content := self._file.read(size)) < size:
            raise EOFError(f"{self._file.name} is cut short")
        return content
