"""From `data.path` to its reader and its digest."""

import hashlib
import os
import re
from pathlib import Path

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.data.sets.download import local_copy
from sfdist.data.sets.exorl import ExorlReader
from sfdist.data.sets.files import SUFFIXES, arrays_in
from sfdist.data.sets.flat import FlatReader
from sfdist.data.sets.minari import METADATA, MinariReader
from sfdist.data.sets.reader import Reader

# Hidden files, OGBench's validation sets, and what a run writes if the folder is its `run_dir` too.
_NO_DATA = r"\..*|.*-val\.\w+|labelled_steps\.npz"


def locate(path: Location) -> Location:
    """A path, or else the id of a local Minari data set. Nothing is downloaded."""
    if not isinstance(path, Path):
        return path
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))
    places = [place.expanduser().absolute() for place in (path, root / path)]
    return next((place for place in places if place.exists()), places[0])


def reader_for(location: Location) -> Reader:
    if not (path := local_copy(location)).exists():
        raise InputError("is no file, folder or local Minari data set")
    if path.is_file() and path.name != "main_data.hdf5":
        if path.suffix.lower() not in SUFFIXES:
            raise InputError("must be a folder, an .npz file or an .hdf5 file")
        return FlatReader([path])
    folder = path.parent if path.is_file() else path
    if (folder / METADATA).exists():
        return MinariReader(folder)
    files = data_files_in(folder)
    if (folder / "data" / METADATA).exists():
        if files:
            raise InputError(
                f"holds both a Minari data set and {files[0].name}. Name {path / 'data'} for the "
                "first, or move that away"
            )
        return MinariReader(folder / "data")
    if not files:
        raise InputError(f"holds neither Minari's data/{METADATA} nor .npz or .hdf5 files")
    with arrays_in(files[0]) as arrays:
        is_flat = "actions" in arrays
    return FlatReader(_of_one_data_set(files)) if is_flat else ExorlReader(files)


def data_files_in(folder: Path) -> list[Path]:
    for inner in (folder, folder / "buffer"):
        found = (file for file in inner.glob("*.*") if file.suffix.lower() in SUFFIXES)
        if files := sorted(file for file in found if not re.fullmatch(_NO_DATA, file.name)):
            return files
    return []


def _of_one_data_set(files: list[Path]) -> list[Path]:
    """OGBench downloads all of its small data sets into one folder."""
    names = sorted({found[0] for file in files if (found := re.match(r".+-v\d+", file.stem))})
    if len(names) > 1:
        raise InputError(f"holds both {names[0]} and {names[1]}, so name one file in it")
    return files


def digest_of(reader: Reader) -> str:
    """Of the files' contents, so that the data may move."""
    whole = hashlib.sha256()
    for path in reader.files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
