"""A data set on S3 is read from a copy on each node's own disk."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

from sfdist.base.errors import InputError
from sfdist.base.paths import Location, cache_folder
from sfdist.base.s3_path import S3Path


def local_copy(path: Location) -> Path:
    """It is kept for later runs, under a name that changes with any of the objects."""
    if not isinstance(path, S3Path):
        return path
    if path.name == "main_data.hdf5":  # Minari's, which needs the file beside it
        path = path.parent
    objects = path.objects()
    if not objects and (listed := path.listed()):
        objects = {"": listed}
    if not objects:
        raise InputError("is no object or prefix in its bucket")
    version = hashlib.sha256(repr((path, sorted(objects.items()))).encode()).hexdigest()[:32]
    if not (folder := cache_folder("data") / version).exists():
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            for key, (size, _) in objects.items():
                if size or not key:  # consoles mark a folder with an empty object
                    (path / key if key else path).download(Path(scratch, version, path.name, key))
            with suppress(OSError):  # another process was quicker
                Path(scratch, version).rename(folder)
    return folder / path.name
