"""ExORL's folders: a file for each episode, whose first row is the reset."""

import re
from collections.abc import Iterator
from pathlib import Path

from sfdist.base.errors import InputError
from sfdist.data.sets.files import arrays_in
from sfdist.data.sets.reader import Reader, Steps, after, column_in, leaves_in, rows_of


class ExorlReader(Reader):
    """Row t holds the action that led to its observation. A `discount` of 0 is a termination."""

    format = "ExORL"

    def __init__(self, files: list[Path]) -> None:
        self.files = sorted(files, key=lambda file: (_index(file), file.name))

    def read(self) -> Iterator[Steps]:
        for file in self.files:
            with arrays_in(file) as arrays:
                where = f"{file.name}: "
                if "actions" in arrays:
                    raise InputError("a folder is read as ExORL's episodes, so name one file in it")
                count = len(action := column_in(arrays, "action", where=where))
                obs = leaves_in(arrays, "observation", count, where)
                has_reward = "reward" in arrays
                reward = column_in(arrays, "reward", count, where)[1:] if has_reward else None
                terminated = ~column_in(arrays, "discount", count, where)[1:].flags()
            before, later = rows_of(obs, slice(-1)), rows_of(obs, slice(1, None))
            yield Steps(before, action[1:], reward, later, terminated, after(terminated))


def _index(file: Path) -> int:
    """From a name such as episode_12_1000.npz."""
    found = re.search(r"_(\d+)_\d+$", file.stem)
    return int(found[1]) if found else -1
