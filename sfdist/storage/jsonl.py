"""Files of one JSON object a line."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sfdist.base.errors import InputError


def append_line(path: Path, row: Mapping[str, Any]) -> None:
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")
    except OSError:
        if path.exists():
            os.truncate(path, size)  # a full disk takes half a line
        raise


def whole_rows(path: Path) -> list[dict[str, Any]]:
    """The rows of a file that is to be added to. A line that a kill tore is cut off the file."""
    if path.exists() and (torn := path.read_bytes().rpartition(b"\n")[2]):
        os.truncate(path, path.stat().st_size - len(torn))
    return read_rows(path)


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Without a last line that another process may still be writing."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError:
            raise InputError(f"{path}, line {number}: is not JSON; mend or delete it") from None
    return rows
