"""Formats that keep each episode by itself, with one more observation than steps."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.reader import Reader
from sfdist.data.sets.table import READ_BYTES, Table, checked_array

_MOST_EPISODES = 1024  # in a table
_KEPT_BYTES = 2**25  # opening an episode costs far more than reading a short one


@dataclass(frozen=True)
class Episode:
    name: str
    observations: dict[str, np.ndarray]  # by their paths
    columns: dict[str, np.ndarray]  # actions, terminations, and any rewards and truncations
    first_row: int = 0  # of its steps, as its file counts them

    def __len__(self) -> int:
        return len(self.columns["actions"])

    def arrays(self) -> dict[str, np.ndarray]:
        """As a table has them."""
        found = dict(self.columns)
        for path, leaf in self.observations.items():
            found[f"observations{path}"], found[f"next_observations{path}"] = leaf[:-1], leaf[1:]
        for name in found:
            checked_array(found, name, len(self))
        return found | {"episode_ends": np.arange(len(self)) == len(self) - 1}


class EpisodicReader(Reader):
    declares_ends = True

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self._kept: list[Table] | None = None

    @abstractmethod
    def episodes(self) -> Iterator[Episode]: ...

    def tables(self) -> Iterator[Table]:
        """A small data set is read only once."""
        if self._kept is not None:
            yield from self._kept
            return
        kept, size = list[Table](), 0
        for table in self._joined():
            size += sum(array[:].nbytes for array in table.arrays.values())
            kept = [*kept, table] if size <= _KEPT_BYTES else []
            yield table
        self._kept = kept or None

    def _joined(self) -> Iterator[Table]:
        group: list[tuple[Episode, dict[str, np.ndarray]]] = []
        first, size = None, 0
        for episode in filter(len, self.episodes()):
            try:
                arrays = episode.arrays()
            except InputError as error:
                raise InputError(f"{episode.name}: {error}") from None
            shapes = {name: array.shape[1:] for name, array in arrays.items()}
            _require_alike(first := first or (episode.name, shapes), episode.name, shapes)
            group.append((episode, arrays))
            size += sum(array.nbytes for array in arrays.values())
            if size >= READ_BYTES or len(group) == _MOST_EPISODES:
                yield _table(*zip(*group, strict=True))
                group, size = [], 0
        if group:
            yield _table(*zip(*group, strict=True))


Shapes = dict[str, tuple[int, ...]]


def _require_alike(first: tuple[str, Shapes], name: str, shapes: Shapes) -> None:
    for key in sorted(first[1].keys() | shapes.keys()):
        if first[1].get(key) != shapes.get(key):
            theirs, ours = (
                f"{key} with rows of shape {each[key]}" if key in each else f"no {key}"
                for each in (first[1], shapes)
            )
            raise InputError(f"{first[0]} has {theirs}, but {name} has {ours}")


def _table(episodes: tuple[Episode, ...], arrays: tuple[dict[str, np.ndarray], ...]) -> Table:
    starts = np.cumsum([0, *map(len, episodes)])
    names, first_row = [each.name for each in episodes], episodes[0].first_row

    def place(row: int) -> str:
        index = int(starts.searchsorted(row, "right")) - 1
        return f"{names[index]}, row {row - starts[index] + first_row}"

    if len(arrays) == 1:  # it may be long, so it is not copied
        return Table(arrays[0], place)
    return Table({key: np.concatenate([each[key] for each in arrays]) for key in arrays[0]}, place)
