"""What every format is read into: steps whose values can still be traced to an array and row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError

Spaces = tuple[spaces.Space[Any], spaces.Space[Any]]  # of observations and of actions
Leaves = dict[str, "Column"]  # by their paths, as in `ObservationLayout.suffixes`


@dataclass(frozen=True)
class Column:
    """Some rows of an array. The others, such as padding, may hold anything."""

    name: str
    array: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, name: str, array: Any, length: int | None = None) -> Self:
        array = np.asarray(array)
        if array.dtype.kind not in "biuf" or not array.ndim:
            what = f"{array.dtype} of shape {array.shape}"
            raise InputError(f"{name} must have a row of numbers for each step, but is {what}")
        if length not in (None, len(array)):
            raise InputError(f"{name} has {len(array):,} rows, where {length:,} are expected")
        return cls(name, array, np.arange(len(array)))

    def __getitem__(self, some: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[some])

    def __len__(self) -> int:
        return len(self.rows)

    def values(self) -> np.ndarray:
        values = self.array[self.rows]
        self.refuse(~np.isfinite(values), "is NaN or infinite")
        return values

    def flags(self) -> np.ndarray:
        values = self.values()
        if values.size != len(values):
            raise InputError(f"{self.name} must have one flag a row, not {values.shape[1:]}")
        self.refuse((values != 0) & (values != 1), "is neither 0 nor 1")
        return values.reshape(-1).astype(bool)

    def refuse(self, is_wrong: np.ndarray, why: str) -> None:
        """is_wrong: [rows, ...]"""
        if is_wrong.any():
            row = self.rows[np.argwhere(is_wrong)[0, 0]]
            raise InputError(f"{self.name}, row {row}, {why}: {self.array[row]!s:.200}")


@dataclass(frozen=True)
class Steps:
    """Whole episodes, one step a row."""

    obs: Leaves
    action: Column
    reward: Column | None
    next_obs: Leaves
    terminated: np.ndarray
    is_first: np.ndarray

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, some: slice | np.ndarray) -> "Steps":
        return Steps(
            rows_of(self.obs, some),
            self.action[some],
            None if self.reward is None else self.reward[some],
            rows_of(self.next_obs, some),
            self.terminated[some],
            self.is_first[some],
        )


class Reader(ABC):
    format: ClassVar[str]
    files: list[Path]  # all that it reads
    spaces: Spaces | None = None  # if the files declare them

    @abstractmethod
    def read(self) -> Iterator[Steps]: ...


def rows_of(leaves: Leaves, some: slice | np.ndarray) -> Leaves:
    return {path: column[some] for path, column in leaves.items()}


def leaves_in(arrays: Mapping[str, Any], name: str, length: int, where: str = "") -> Leaves:
    """The array of this name or, for a dictionary of them, each `name/KEY` or `name.KEY`."""
    found = {
        key.removeprefix(name).replace("/", "."): Column.of(where + key, arrays[key], length)
        for key in arrays
        if key == name or key.startswith((f"{name}/", f"{name}."))
    }
    if not found:
        raise missing(arrays, name, where)
    return found


def column_in(
    arrays: Mapping[str, Any], name: str, length: int | None = None, where: str = ""
) -> Column:
    if name not in arrays:
        raise missing(arrays, name, where)
    return Column.of(where + name, arrays[name], length)


def missing(arrays: Mapping[str, Any], name: str, where: str) -> InputError:
    return InputError(f"{where}there is no array {name}, only {', '.join(arrays) or 'none':.300}")


def after(ends: np.ndarray) -> np.ndarray:
    """Which rows begin an episode, from those that end one."""
    return np.append(True, ends)[:-1]
