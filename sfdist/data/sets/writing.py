"""Writes episodes as a Minari data set, in HDF5: the one storage that holds vector rewards."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sfdist.base.errors import InputError
from sfdist.base.extras import import_extra
from sfdist.data.transitions import EnvSpec, Transitions


def write_minari(
    folder: Path, spec: EnvSpec, episodes: Iterable[Transitions], **metadata: str
) -> int:
    """Returns how many episodes there were.

    Minari's own writer gives each array room to grow, which takes 14 kB for every episode.
    """
    minari, layout = import_extra("minari", "data"), spec.observations
    space = _with_plain_keys(layout.space)
    storage = minari.dataset.minari_storage.MinariStorage.new(
        folder, space, spec.actions.space, data_format="hdf5", jpeg_encoding=False
    )
    paths, count, steps = list(_paths(space, "observations")), 0, 0
    with _hdf5(folder / "main_data.hdf5") as (file, disk):
        for rows in episodes:
            group, obs = (
                file.create_group(f"episode_{count}"),
                np.append(rows.obs, rows.next_obs[-1:]),
            )
            group.attrs.update(id=count, total_steps=len(rows))
            fields = iter(layout.fields)
            for path, is_array in paths:
                if is_array:
                    group[path] = obs[next(fields)]
                else:
                    group.require_group(path)
            group["actions"] = spec.actions.to_env(rows.action)
            group["rewards"] = rows.cumulants if spec.num_cumulants > 1 else rows.cumulants[:, 0]
            group["terminations"], group["truncations"] = rows.terminated, rows.truncated
            count, steps = count + 1, steps + len(rows)
            disk.raise_any_failure()
    totals = {"total_episodes": count, "total_steps": steps, "dataset_size": storage.get_size()}
    storage.update_metadata({"minari_version": minari.__version__} | totals | metadata)
    return count


def _with_plain_keys(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """HDF5 takes only text for a name, and a slash in it for a folder."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_with_plain_keys, space))
    if not isinstance(space, spaces.Dict):
        return space
    items = {str(key).replace("/", "."): _with_plain_keys(item) for key, item in space.items()}
    if len(items) < len(space) or any(key in ("", ".") or "\0" in key for key in items):
        raise InputError(
            f"env.id: HDF5 cannot tell the observation's keys {list(space)!s:.200} apart; "
            "rename them in a wrapper"
        )
    return spaces.Dict(list(items.items()))


def _paths(space: spaces.Space[Any], path: str) -> Iterator[tuple[str, bool]]:
    """Of each part in the order of the leaves, and whether it is an array."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, True
        return
    yield path, False
    places = ((f"_index_{place}", item) for place, item in enumerate(space.spaces))
    items: Any = space.items() if isinstance(space, spaces.Dict) else places
    for key, item in items:
        yield from _paths(item, f"{path}/{key}")


class _Disk(io.FileIO):
    """Keeps a failure from HDF5, which crashes as it closes a file that it could not write to."""

    _failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and not self._failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0

    def raise_any_failure(self) -> None:
        if self._failure:
            raise self._failure


@contextmanager
def _hdf5(path: Path) -> Iterator[tuple[Any, _Disk]]:
    with _Disk(path, "w+") as disk:
        with import_extra("h5py", "data").File(disk, "w", track_order=True) as file:
            yield file, disk
        disk.raise_any_failure()
