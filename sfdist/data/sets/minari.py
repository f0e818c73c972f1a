"""Minari's data sets, read and written by its own library."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sfdist.base.errors import InputError
from sfdist.base.extras import import_extra
from sfdist.data.observations import ObservationLayout
from sfdist.data.sets.reader import Column, Reader, Spaces, Steps, after, rows_of
from sfdist.data.transitions import EnvSpec, Transitions

METADATA = "metadata.json"


class MinariReader(Reader):
    format = "Minari"
    spaces: Spaces

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        found = (file for file in folder.rglob("*") if file.is_file())
        self.files = sorted(file for file in found if not file.name.startswith("."))
        import_extra("h5py", "data")
        import_extra("minari", "data")
        try:
            declared = json.loads((folder / METADATA).read_bytes())
            if not {"observation_space", "action_space"} <= declared.keys():
                raise InputError(
                    f"{METADATA} declares no spaces, so Minari would import the environment that "
                    "it names. Write the data set again with its spaces"
                )
            opened = self._open()
        except InputError:
            raise
        except Exception as error:
            raise _failed(error) from None
        self.spaces = opened.observation_space, opened.action_space

    def read(self) -> Iterator[Steps]:
        layout = ObservationLayout(self.spaces[0])
        try:
            for episode in self._open().iterate_episodes():
                yield _steps(episode, layout)
        except InputError:
            raise
        except Exception as error:
            raise _failed(error) from None

    def _open(self) -> Any:
        return import_extra("minari", "data").MinariDataset(self._folder)


def _failed(error: Exception) -> InputError:
    return InputError(f"Minari cannot read it: {error!r:.300}")


def _steps(episode: Any, layout: ObservationLayout) -> Steps:
    where = f"episode {episode.id}: "
    count = len(action := Column.of(f"{where}actions", episode.actions))
    obs = {
        path: Column.of(f"{where}observations{path}", leaf, count + 1)
        for path, leaf in zip(layout.suffixes, layout.split(episode.observations), strict=True)
    }
    reward = Column.of(f"{where}rewards", episode.rewards, count)
    terminated = Column.of(f"{where}terminations", episode.terminations, count).flags()
    before, later = rows_of(obs, slice(-1)), rows_of(obs, slice(1, None))
    return Steps(before, action, reward, later, terminated, after(terminated))


def write_minari(
    folder: Path, spec: EnvSpec, episodes: Iterable[Transitions], **metadata: str
) -> None:
    """As HDF5, the one form that holds vector rewards, and with images kept whole."""
    minari, layout = import_extra("minari", "data"), spec.observations
    import_extra("h5py", "data")

    def buffer(rows: Transitions) -> Any:
        obs = np.concatenate([rows.obs, rows.next_obs[-1:]])
        return minari.data_collector.EpisodeBuffer(
            observations=layout.join(obs[field] for field in layout.fields),
            actions=spec.actions.to_env(rows.action),
            rewards=rows.cumulants if spec.num_cumulants > 1 else rows.cumulants[:, 0],
            terminations=rows.terminated,
            truncations=rows.truncated,
        )

    storage = minari.dataset.minari_storage.MinariStorage.new(
        folder, layout.space, spec.actions.space, data_format="hdf5", jpeg_encoding=False
    )
    storage.update_metadata({"minari_version": minari.__version__} | metadata)
    storage.update_episodes(map(buffer, episodes))
