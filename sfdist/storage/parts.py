"""A file that grows where nothing can append. Beyond its first few kB it is in parts.

A part is named by the offset at which it begins, so one that was joined is never read twice.
"""

import re
from contextlib import suppress

from sfdist.base.errors import InputError
from sfdist.storage.store import Store

SUFFIX, PART_BYTES = ".parts", 2**14


def part_name(name: str, offset: int) -> str:
    return f"{name}{SUFFIX}/{offset:012d}" if offset else name


def read_whole(store: Store, name: str) -> bytes:
    """Empty if it is absent. The parts are read first, in case another process joins them."""
    parts = {}
    for offset in _offsets(store, name):
        with suppress(FileNotFoundError):
            parts[offset] = store.read(part_name(name, offset))
    content = bytearray()
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        content += store.read(name)
    for offset, part in parts.items():
        if offset > len(content):
            raise InputError(f"{store}/{name}{SUFFIX}: lacks a part before {offset}; restore it")
        content += part if offset == len(content) else b""
    return bytes(content)


def join(store: Store, name: str) -> None:
    if offsets := _offsets(store, name):
        store.put(name, read_whole(store, name))
        for offset in offsets:
            store.delete(part_name(name, offset))


def _offsets(store: Store, name: str) -> list[int]:
    names = (store / (name + SUFFIX)).list()
    return sorted(int(each) for each in names if re.fullmatch(r"\d{12}", each))
