"""Minari's data sets, read by its own library."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sfdist.base.errors import InputError
from sfdist.base.extras import import_extra
from sfdist.data.observations import ObservationLayout
from sfdist.data.sets.episodic import Episode, EpisodicReader
from sfdist.data.sets.reader import Spaces

METADATA = "metadata.json"
COLUMNS = "actions", "rewards", "terminations", "truncations"


class MinariReader(EpisodicReader):
    format = "Minari"
    spaces: Spaces

    def __init__(self, folder: Path) -> None:
        found = (file for file in folder.rglob("*") if file.is_file())
        super().__init__(sorted(file for file in found if not file.name.startswith(".")))
        import_extra("h5py", "data")
        minari = import_extra("minari", "data")
        with _through_minari():
            declared = json.loads((folder / METADATA).read_bytes())
            if not {"observation_space", "action_space"} <= declared.keys():
                raise InputError(
                    f"{METADATA} declares no spaces, so Minari would import the environment that "
                    "it names. Write the data set again with its spaces"
                )
            self._opened = minari.MinariDataset(folder)
        self.spaces = self._opened.observation_space, self._opened.action_space
        self._layout = ObservationLayout(self.spaces[0])

    def episodes(self) -> Iterator[Episode]:
        with _through_minari():
            for episode in self._opened.iterate_episodes():
                leaves = map(np.asarray, self._layout.split(episode.observations))
                yield Episode(
                    f"episode {episode.id}",
                    dict(zip(self._layout.suffixes, leaves, strict=True)),
                    {name: np.asarray(getattr(episode, name)) for name in COLUMNS},
                )

    def least_bytes(self) -> int:
        with _through_minari():
            rows = int(self._opened.total_steps) + int(self._opened.total_episodes)
        return rows * (self._layout.dtype.itemsize + 4 * math.prod(self.spaces[1].shape or ()))


@contextmanager
def _through_minari() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"Minari cannot read it: {error!r:.300}") from None
