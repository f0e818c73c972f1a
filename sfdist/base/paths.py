"""Paths and text that could not be used or saved are refused where they come in."""

import os
import re
from pathlib import Path
from typing import Any

from sfdist.base.errors import InputError


def local_path(given: Any) -> Path:
    """`Path` would take s3://bucket/run for the folder s3: in the working one."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{given!r:.80} is not a path")
    text = require_utf8(os.fsdecode(given))
    if re.match(r"[a-zA-Z][a-zA-Z\d+.-]+:/", text):
        raise InputError(f"{text} is a URI, but sfdist takes only the paths of mounted folders")
    if "\0" in text:
        raise InputError(f"{text!r} holds a null character")
    return Path(text)


def require_utf8(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{text!a:.200} holds a byte that is not UTF-8; rename it")
    return text
