"""What every format is read into: rows whose values can still be traced to an array and a place."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.files import Array, Arrays

READ_BYTES, _PART_ROWS = 2**22, 2**16  # the most that is read at a time
Leaves = dict[str, "Column"]  # by their paths, as in `ObservationLayout.suffixes`
Place = Callable[[int], str]  # says where a table's row is in the files


@dataclass(frozen=True)
class Column:
    """Some rows of a part of an array. The others, such as padding, may hold anything."""

    name: str
    part: np.ndarray
    rows: np.ndarray
    place: Place

    def __getitem__(self, some: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[some])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def unchecked(self) -> np.ndarray:
        return self.part[self.rows]

    def values(self) -> np.ndarray:
        self.refuse(~np.isfinite(values := self.unchecked), "is NaN or infinite")
        return values

    def refuse(self, is_wrong: np.ndarray, why: str) -> None:
        """is_wrong: [rows, ...]"""
        if is_wrong.any():
            raise InputError(self.complaint(int(np.argwhere(is_wrong)[0, 0]), why))

    def complaint(self, index: int, why: str) -> str:
        row = self.rows[index]
        return f"{self.name}, {self.place(row)}, {why}: {self.part[row]!s:.200}"


@dataclass(frozen=True)
class Rows:
    """Each may be a step. Where a file has no next observations, the next row's stand in."""

    obs: Leaves
    action: Column
    reward: Column | None
    next_obs: Leaves

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, some: slice | np.ndarray) -> "Rows":
        return Rows(
            {path: column[some] for path, column in self.obs.items()},
            self.action[some],
            None if self.reward is None else self.reward[some],
            {path: column[some] for path, column in self.next_obs.items()},
        )


class Table:
    """Episodes laid end to end, in arrays with D4RL's names. Making one reads only headers."""

    def __init__(self, arrays: Arrays, place: Place = "row {}".format) -> None:
        self.arrays, self.place = arrays, place
        self._obs, self._next_obs = self._leaves("observations"), self._leaves("next_observations")
        self.has_next_obs = bool(self._next_obs)
        self._count = checked_array(arrays, "actions").shape[0]
        self.names = ["actions", *(self._obs.values() or ["observations"])]
        self.names += [*self._next_obs.values(), *["rewards"] * ("rewards" in arrays)]
        for name in self.names:
            checked_array(arrays, name, self._count)
            if not _row_bytes(arrays[name]):
                raise InputError(f"{name} has rows with no entries")
        if self.has_next_obs:
            self._require_like_next_obs()

    def __len__(self) -> int:
        return self._count

    @property
    def reward_size(self) -> int:
        return math.prod(self.arrays["rewards"].shape[1:]) if "rewards" in self.arrays else 0

    @property
    def least_bytes(self) -> int:
        observations = [self.arrays[name] for name in self._obs.values()]
        return least_bytes(observations, self.arrays["actions"], self.arrays.get("rewards"))

    def parts(self, start: int = 0) -> Iterator[Rows]:
        row_bytes = sum(_row_bytes(self.arrays[name]) for name in self.names)
        size = min(max(READ_BYTES // max(row_bytes, 1), 1), _PART_ROWS)
        for first in range(start, self._count, size):
            yield self._part(first, min(first + size, self._count))

    def _part(self, start: int, stop: int) -> Rows:
        rows = np.arange(stop - start)

        def column(name: str, more: bool = False) -> Column:
            part = self.arrays[name][start : min(stop + more, self._count)]
            return Column(name, part, rows, lambda row: self.place(start + row))

        obs = {path: column(name, not self.has_next_obs) for path, name in self._obs.items()}
        next_obs = {path: column(name) for path, name in self._next_obs.items()} or {
            path: replace(each, rows=np.minimum(rows + 1, len(each.part) - 1))
            for path, each in obs.items()
        }
        reward = column("rewards") if "rewards" in self.arrays else None
        return Rows(obs, column("actions"), reward, next_obs)

    def _leaves(self, name: str) -> dict[str, str]:
        """The array of this name or, for a dictionary of them, each `name/KEY` or `name.KEY`."""
        return {
            key.removeprefix(name).replace("/", "."): key
            for key in sorted(self.arrays)
            if key == name or key.startswith((f"{name}/", f"{name}."))
        }

    def _require_like_next_obs(self) -> None:
        if self._obs.keys() != self._next_obs.keys():
            raise InputError("observations and next_observations have different keys")
        for path, name in self._next_obs.items():
            found, wanted = self.arrays[name].shape, self.arrays[self._obs[path]].shape
            if found != wanted:
                raise InputError(f"{name} has the shape {found}, not {wanted}")


def checked_array(arrays: Arrays, name: str, length: int | None = None) -> Array:
    if name not in arrays:
        raise InputError(f"there is no array {name}, only {', '.join(arrays) or 'none':.300}")
    if (array := arrays[name]).dtype.kind not in "biuf" or not array.shape:
        objects = ". Python objects are never unpickled" * array.dtype.hasobject
        raise InputError(
            f"{name} must have a row of numbers for each step, but is {array.dtype} of shape "
            f"{array.shape}{objects}"
        )
    if length not in (None, array.shape[0]):
        raise InputError(f"{name} has {array.shape[0]:,} rows, where {length:,} are expected")
    return array


def least_bytes(observations: Iterable[Array], *others: Array | None) -> int:
    """That they take in a replay, which holds actions and rewards in float32 or less."""
    size = sum(math.prod(each.shape) * each.dtype.itemsize for each in observations)
    present = (each for each in others if each is not None)
    return size + sum(math.prod(each.shape) * min(each.dtype.itemsize, 4) for each in present)


def _row_bytes(array: Array) -> int:
    return math.prod(array.shape[1:]) * array.dtype.itemsize
