"""The named arrays in an .npz or HDF5 file, each read when it is asked for."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sfdist.base.errors import InputError
from sfdist.base.extras import import_extra


@contextmanager
def arrays_in(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        if path.suffix.lower() == ".npz":
            with path.open("rb") as file, _Npz(file, allow_pickle=False) as arrays:
                yield arrays
        else:
            with import_extra("h5py", "data").File(path, "r") as file:
                items: dict[str, Any] = {}
                file.visititems(items.__setitem__)
                yield {name: item for name, item in items.items() if hasattr(item, "shape")}
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path.name} cannot be read: {error}") from None


class _Npz(np.lib.npyio.NpzFile):
    def __getitem__(self, name: str) -> np.ndarray:
        try:
            return super().__getitem__(name)
        except ValueError as error:
            raise InputError(
                f"{name} must be an array of numbers, with rows of one size. Python objects are "
                f"never unpickled ({error})"
            ) from None
