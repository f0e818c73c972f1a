"""A checked data set. It holds no steps, so each process reads those that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.data.actions import actions_of
from sfdist.data.observations import ObservationLayout
from sfdist.data.sets.fitting import fitted, implied_spaces, reward_size
from sfdist.data.sets.formats import digest_of, reader_for
from sfdist.data.sets.reader import Reader, Steps
from sfdist.data.transitions import EnvSpec, Rollout, Transitions

_PART_BYTES = 2**24  # of observations, converted at a time


@dataclass(frozen=True)
class Dataset:
    path: Location
    time_limit: int | None
    format: str
    digest: str
    spec: EnvSpec
    reward_size: int  # in the files; 0 if they have none
    lengths: np.ndarray  # the steps of each episode
    terminations: int

    @classmethod
    def check(cls, path: Location, env: EnvSpec | None, time_limit: int | None) -> Self:
        """The spaces are the environment's, else those declared, else those that are implied."""
        with _naming(path):
            reader = reader_for(path, time_limit)
            if (first := next(_nonempty(reader), None)) is None:
                raise InputError("holds no steps")
            size, lengths, terminations = reward_size(first), [], 0
            del first
            spec = _spec(reader, env, size)
            for steps in _parts(reader, spec):
                rows = fitted(steps, spec, has_rewards=size == spec.num_cumulants)
                lengths.append(np.diff(np.flatnonzero(steps.is_first), append=len(steps)))
                terminations += int(rows.terminated.sum())
            digest = digest_of(reader)
        return cls(
            path,
            time_limit,
            reader.format,
            digest,
            spec,
            size,
            np.concatenate(lengths),
            terminations,
        )

    @property
    def has_rewards(self) -> bool:
        """Whether the files' rewards can be the cumulants."""
        return self.reward_size == self.spec.num_cumulants

    def __str__(self) -> str:
        rewards = {0: "no rewards", 1: "scalar rewards"}.get(self.reward_size)
        return (
            f"{self.format} data: {len(self.lengths):,} episodes, "
            f"{self.lengths.sum():,} steps, {self.terminations:,} terminations, "
            f"{rewards or f'rewards of size {self.reward_size}'}. Observations are "
            f"{self.spec.observations.space!s:.300}, and actions {self.spec.actions.space!s:.300}."
        )


class StoredSteps:
    """The steps of a data set that lie in some ranges, in their order."""

    def __init__(self, data: Dataset, ranges: np.ndarray) -> None:
        """ranges: [n, 2], ascending. Each lies within one episode, and becomes one."""
        self._data, self._ranges = data, ranges
        self._parts, self._is_first = self._read(), np.zeros(0, bool)
        self.steps_left = int(np.diff(ranges).sum())

    def take(self, steps: int) -> Rollout:
        """The next steps, and perhaps fewer than were asked for."""
        if not len(self._is_first):
            self._rows, self._is_first = next(self._parts)
        rows, is_first = self._rows[:steps], self._is_first[:steps]
        self._rows, self._is_first = self._rows[steps:], self._is_first[steps:]
        self.steps_left -= len(rows)
        return Rollout(rows, np.zeros(len(rows), np.int64), is_first)

    def _read(self) -> Iterator[tuple[Transitions, np.ndarray]]:
        data, (starts, stops), offset = self._data, self._ranges.T, 0
        with _naming(data.path):
            if digest_of(reader := reader_for(data.path, data.time_limit)) != data.digest:
                raise InputError("has changed since the run began, or differs between nodes")
            for steps in _parts(reader, data.spec):
                place = offset + np.arange(len(steps))
                offset += len(steps)
                latest = starts.searchsorted(place, "right") - 1
                if len(kept := np.flatnonzero((latest >= 0) & (place < stops[latest]))):
                    rows = fitted(steps[kept], data.spec, data.has_rewards)
                    yield rows, (place == starts[latest])[kept]


@contextmanager
def _naming(path: Location) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"data.path: {path}: {str(error).removeprefix('env.id: ')}") from None


def _spec(reader: Reader, env: EnvSpec | None, reward_size: int) -> EnvSpec:
    if env and reader.spaces and type(reader.spaces[1]) is not type(env.actions.space):
        raise InputError(
            f"declares the actions {reader.spaces[1]!s:.200}, "
            f"but those of env.id are {env.actions.space!s:.200}"
        )
    if env:
        return env
    observations, actions = reader.spaces or implied_spaces(_nonempty(reader))
    return EnvSpec(ObservationLayout(observations), actions_of(actions), max(reward_size, 1))


def _nonempty(reader: Reader) -> Iterator[Steps]:
    return filter(len, reader.read())


def _parts(reader: Reader, spec: EnvSpec) -> Iterator[Steps]:
    """Whole episodes, few enough that a converted copy takes little room."""
    rows = max(_PART_BYTES // spec.observations.dtype.itemsize, 1)
    for steps in _nonempty(reader):
        starts = np.flatnonzero(steps.is_first)
        cuts = starts[np.unique(starts // rows, return_index=True)[1]]
        for start, stop in zip(cuts, [*cuts[1:], len(steps)], strict=True):
            yield steps[start:stop]
