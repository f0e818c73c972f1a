"""Carries objects that may hold users' code to another process."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Generic, TypeVar

import torch
from ray import cloudpickle

Content = TypeVar("Content")


class Parcel(Generic[Content]):
    """Opening it first makes the sender's modules importable, and its relative paths hold."""

    def __init__(self, content: Content) -> None:
        self._import_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        self._folder = Path.cwd()
        self._content = cloudpickle.dumps(content)

    def open(self) -> Content:
        sys.path[:0] = [entry for entry in self._import_path if entry not in sys.path]
        with contextlib.suppress(OSError):  # another node may have no such folder
            os.chdir(self._folder)
        torch.set_num_threads(1)
        return cloudpickle.loads(self._content)
