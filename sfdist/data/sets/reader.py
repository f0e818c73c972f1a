"""What a format has to say: its files, their tables, and whatever it declares about them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from gymnasium import spaces

from sfdist.data.sets.table import Rows, Table

Spaces = tuple[spaces.Space[Any], spaces.Space[Any]]  # of observations and of actions


class Reader(ABC):
    format: str
    files: list[Path]  # all that it reads
    spaces: Spaces | None = None  # if the files declare them
    # Whether the format itself keeps episodes apart, and terminations from time-outs.
    declares_ends: ClassVar[bool] = False

    @abstractmethod
    def tables(self) -> Iterator[Table]:
        """Each can be read until the next is asked for. No episode spans two."""

    @abstractmethod
    def least_bytes(self) -> int:
        """That a replay of it takes, from headers alone."""

    def parts(self, start: int = 0) -> Iterator[tuple[slice, Rows]]:
        """From this row on, each with its place among the rows of all tables."""
        offset = 0
        for table in self.tables():
            for rows in table.parts(start - offset) if start < offset + len(table) else ():
                yield slice(start, start := start + len(rows)), rows
            offset += len(table)
