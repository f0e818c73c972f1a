"""From `data.path` to its reader and its digest."""

import hashlib
import os
from pathlib import Path

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.data.sets.download import local_copy
from sfdist.data.sets.exorl import ExorlReader
from sfdist.data.sets.flat import flat_reader
from sfdist.data.sets.minari import METADATA, MinariReader
from sfdist.data.sets.reader import Reader

_FLAT_SUFFIXES = ".npz", ".hdf5", ".h5"


def locate(path: Location) -> Location:
    """A path, or else the id of a local Minari data set. Nothing is downloaded."""
    if not isinstance(path, Path):
        return path
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))
    places = [place.expanduser().absolute() for place in (path, root / path)]
    return next((place for place in places if place.exists()), places[0])


def reader_for(location: Location, time_limit: int | None = None) -> Reader:
    if not (path := local_copy(location)).exists():
        raise InputError("is no file, folder or local Minari data set")
    if path.is_file() and path.name != "main_data.hdf5":
        if path.suffix.lower() not in _FLAT_SUFFIXES:
            raise InputError("must be a folder, an .npz file or an .hdf5 file")
        return flat_reader(path, time_limit)
    folder = path.parent if path.is_file() else path
    for inner in (folder, folder / "data"):
        if (inner / METADATA).exists():
            return MinariReader(inner)
    for inner in (folder, folder / "buffer"):
        if files := list(inner.glob("[!.]*.npz")):
            return ExorlReader(files)
    raise InputError(f"holds neither Minari's data/{METADATA} nor ExORL's .npz episodes")


def digest_of(reader: Reader) -> str:
    """Of the files' contents, so that the data may move."""
    whole = hashlib.sha256()
    for path in reader.files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
