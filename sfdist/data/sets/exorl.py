"""ExORL's folders: a file for each episode, whose first row is the reset."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.marks import flags_in
from sfdist.data.sets.episodic import Episode, EpisodicReader
from sfdist.data.sets.files import Arrays, arrays_in
from sfdist.data.sets.table import checked_array, least_bytes


class ExorlReader(EpisodicReader):
    """Row t holds the action that led to its observation. A `discount` of 0 is a termination."""

    format = "ExORL"

    def __init__(self, files: list[Path]) -> None:
        super().__init__(sorted(files, key=lambda file: (_index(file), file.name)))

    def episodes(self) -> Iterator[Episode]:
        for file in self.files:
            with arrays_in(file) as arrays:
                try:
                    episode = _episode(file.name, arrays)
                except InputError as error:
                    raise InputError(f"{file.name}: {error}") from None
            yield episode

    @property
    def has_physics(self) -> bool:
        with arrays_in(self.files[0]) as arrays:
            return "physics" in arrays and "observation" in arrays

    def steps_with_physics(self, count: int) -> Iterator[tuple[np.ndarray, ...]]:
        """A fixed sample, as observation, action, next observation and the simulator's state."""
        rng = np.random.default_rng(0)
        shares = rng.multinomial(count, [1 / len(self.files)] * len(self.files))
        for index in np.flatnonzero(shares):
            with arrays_in(file := self.files[index]) as arrays:
                try:
                    length = checked_array(arrays, "action").shape[0]
                    obs, action, physics = (
                        checked_array(arrays, name, length)[:]
                        for name in ("observation", "action", "physics")
                    )
                except InputError as error:
                    raise InputError(f"data.path: {file}: {error}") from None
            for row in rng.integers(1, length, shares[index]) if length > 1 else ():
                yield obs[row - 1], action[row], obs[row], physics[row]

    def least_bytes(self) -> int:
        size = 0
        for file in self.files:
            with arrays_in(file) as arrays:
                leaves = (arrays[name] for name in _observations(arrays))
                size += least_bytes(leaves, arrays.get("action"), arrays.get("reward"))
        return size


def _episode(name: str, arrays: Arrays) -> Episode:
    count, start = checked_array(arrays, "action").shape[0], slice(1, None)
    observations = {
        key.removeprefix("observation").replace("/", "."): checked_array(arrays, key, count)[:]
        for key in _observations(arrays) or ["observation"]
    }
    discount = checked_array(arrays, "discount", count)[start]
    terminations = ~flags_in("discount", discount, lambda row: f"row {row + 1}")
    columns = {"actions": arrays["action"][start], "terminations": terminations}
    if "reward" in arrays:
        columns["rewards"] = checked_array(arrays, "reward", count)[start]
    return Episode(name, observations, columns, first_row=1)


def _observations(arrays: Arrays) -> list[str]:
    return [name for name in arrays if re.fullmatch(r"observation([/.].*)?", name)]


def _index(file: Path) -> int:
    """From a name such as episode_12_1000.npz."""
    found = re.search(r"_(\d+)_\d+$", file.stem)
    return int(found[1]) if found else -1
