"""Paths and text that could not be used or saved are refused where they come in."""

import os
import re
from pathlib import Path
from typing import Any

from sfdist.base.errors import InputError
from sfdist.base.s3_path import S3Path

Location = Path | S3Path


def location(given: Any) -> Location:
    """Of a run, a sweep or a data set."""
    if isinstance(given, S3Path):
        return given
    if isinstance(given, str) and given[:5].lower() == "s3://":
        return S3Path.parse(require_utf8(given))
    return local_path(given)


def local_path(given: Any) -> Path:
    """`Path` would take s3://bucket/run for the folder s3: in the working one."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{given!r:.80} is not a path")
    text = require_utf8(os.fsdecode(given))
    if re.match(r"[a-zA-Z][a-zA-Z\d+.-]+:/", text):
        raise InputError(
            f"{text.partition(':')[0]}:// begins a URI. sfdist takes local paths, and for a run, a "
            "sweep or data.path also text of the form s3://bucket/prefix"
        )
    if "\0" in text:
        raise InputError(f"{text!r} holds a null character")
    if os.path.expanduser(text).startswith("~"):  # noqa: PTH111  (Path's own would raise)
        raise InputError(f"{text} begins with the home of a user who does not exist")
    return Path(text)


def cache_folder(*names: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    (folder := Path(root, "sfdist", *names)).mkdir(parents=True, exist_ok=True)
    return folder


def require_utf8(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{text!a:.200} holds a byte that is not UTF-8; rename it")
    return text


def file_to_write(out: Path | None, *suffixes: str) -> Path:
    """A command's `out`, checked before any work is done."""
    if out is None or out.suffix.lower() not in suffixes:
        endings, example = " or ".join(suffixes), f"out=agent{suffixes[0]}"
        raise InputError(f"out: must be a file that ends in {endings}, as in {example}")
    if (out := out.expanduser()).is_dir():
        raise InputError(f"out: {out} is a folder")
    return out
