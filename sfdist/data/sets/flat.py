"""Files of episodes laid end to end, as D4RL, OGBench, d3rlpy and replay buffers write them."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.marks import named_marks
from sfdist.data.sets.files import Arrays, arrays_in, linked_files
from sfdist.data.sets.reader import Reader
from sfdist.data.sets.table import Table

OGBENCH = "OGBench"
# A file whose optional array has another name would still be read, but would mean something else.
_LOOKALIKES = {
    "rewards": r"rew(ard)?s?|r",
    "next_observations": r"next_?(obs|observations?|states?)|(obs|observations?)_next",
}


class FlatReader(Reader):
    def __init__(self, paths: list[Path]) -> None:
        self._paths, self.files = paths, list(paths)
        for path, table in zip(paths, self.tables(), strict=True):
            self.files += sorted(linked_files(table.arrays) - {path.resolve()})
            is_bare = not (table.reward_size or table.has_next_obs)
            is_ogbench = is_bare and named_marks(table) - {"valids"} == {"terminals"}
            self.format = OGBENCH if is_ogbench else "D4RL"

    def tables(self) -> Iterator[Table]:
        for path in self._paths:
            where = f"{path.name}, " * (len(self._paths) > 1)
            with arrays_in(path) as arrays:
                try:
                    _refuse_lookalikes(arrays)
                    table = Table(arrays, partial("{}row {}".format, where))
                except InputError as error:
                    raise InputError(f"{where}{error}") from None
                yield table

    def least_bytes(self) -> int:
        return sum(table.least_bytes for table in self.tables())


def _refuse_lookalikes(arrays: Arrays) -> None:
    names = {re.split("[/.]", name)[0] for name in arrays}
    for wanted, lookalike in _LOOKALIKES.items():
        for name in sorted(names) if wanted not in names else []:
            if re.fullmatch(lookalike, name, re.IGNORECASE):
                raise InputError(f"{name} would be passed over. Name it {wanted}, as D4RL does")
