"""Packages that only some users need, and which are imported on first use."""

import importlib
from typing import Any

from sfdist.base.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}. Run pip install 'sfdist[{extra}]'") from None
