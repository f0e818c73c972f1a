"""The Store of a location."""

from sfdist.base.paths import Location
from sfdist.base.s3_path import S3Path
from sfdist.storage.disk import DiskStore
from sfdist.storage.s3 import S3Store
from sfdist.storage.store import Store


def store_at(location: Location) -> Store:
    return S3Store(location) if isinstance(location, S3Path) else DiskStore(location)
