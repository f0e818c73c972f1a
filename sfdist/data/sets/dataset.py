"""A checked data set. It holds no steps, so each process reads those that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.data.actions import actions_of
from sfdist.data.observations import ObservationLayout
from sfdist.data.sets.ends.account import account
from sfdist.data.sets.ends.evidence import Evidence
from sfdist.data.sets.ends.reading import Fate, Reading, closed
from sfdist.data.sets.fitting import fitted
from sfdist.data.sets.formats import digest_of, reader_for
from sfdist.data.sets.ranges import Range
from sfdist.data.sets.reader import Reader
from sfdist.data.sets.survey import Survey, steps_in
from sfdist.data.transitions import EnvSpec, Transitions


@dataclass(frozen=True)
class Dataset:
    path: Location
    format: str
    digest: str
    spec: EnvSpec
    reward_size: int  # in the files; 0 if they have none
    fates: np.ndarray  # of each row of the files
    notes: list[str]  # on how they were read
    ranges: dict[str, Range]  # of the observations by their paths, and of any `REWARDS`
    sample: Transitions | None  # a few of the steps, if the spaces were known beforehand

    @classmethod
    def check(cls, path: Location, env: EnvSpec | None, reading: Reading) -> Self:
        """The spaces are the environment's, else those declared, else those that are implied."""
        with _naming(path):
            reader = _reader(path, digest := digest_of(reader_for(path)))
            seen = Evidence(reader, reading.ends if isinstance(reading.ends, str) else None)
            (fates, notes), size = account(seen, reading), seen.reward_size
            del seen  # it has several flags for each row
            survey = Survey(reader, fates, _declared(reader, env, size), size)
        notes += survey.notes
        found = survey.spec, size, survey.fates, notes, survey.ranges, survey.sample
        return cls(path, reader.format, digest, *found)

    @property
    def has_rewards(self) -> bool:
        """Whether the files' rewards can be the cumulants."""
        return self.reward_size == self.spec.num_cumulants

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(self.fates))

    @property
    def terminations(self) -> int:
        return int(np.count_nonzero(self.fates >= Fate.TERMINATES))

    @property
    def lengths(self) -> np.ndarray:
        """The steps of each episode."""
        of_steps = self.fates[self.fates != Fate.DROPPED]
        return np.diff(np.flatnonzero(of_steps != Fate.GOES_ON), prepend=-1)

    def only(self, steps: np.ndarray) -> Self:
        """From a flag for each step. An episode is cut where one is left out."""
        fates = self.fates.copy()
        fates[fates != Fate.DROPPED] *= steps
        return replace(self, fates=closed(fates))

    def transitions(self) -> Iterator[Transitions]:
        """All of its steps in their order, a few at a time."""
        with _naming(self.path):
            if digest_of(reader_for(self.path)) != self.digest:
                raise InputError("has changed since the run began, or differs between nodes")
            for _, rows, fates in steps_in(_reader(self.path, self.digest), self.fates):
                yield fitted(rows, fates, self.spec, self.has_rewards)

    def __str__(self) -> str:
        rewards = {0: "no rewards", 1: "scalar rewards"}.get(self.reward_size)
        text = (
            f"{self.format} data: {len(self.lengths):,} episodes, "
            f"{self.steps:,} steps, {self.terminations:,} terminations, "
            f"{rewards or f'rewards of size {self.reward_size}'}. Observations are "
            f"{self.spec.observations.space!s:.300}, and actions {self.spec.actions.space!s:.300}."
        )
        return " ".join([text, *self.notes])


def least_bytes(path: Location) -> int:
    with _naming(path):
        return reader_for(path).least_bytes()


@contextmanager
def _naming(path: Location) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"data.path: {path}: {str(error).removeprefix('env.id: ')}") from None


@lru_cache(maxsize=1)
def _reader(path: Location, digest: str) -> Reader:
    """It may keep a small data set's tables, for as long as the files are the same."""
    return reader_for(path)


def _declared(reader: Reader, env: EnvSpec | None, reward_size: int) -> EnvSpec | None:
    if env and reader.spaces and type(reader.spaces[1]) is not type(env.actions.space):
        raise InputError(
            f"declares the actions {reader.spaces[1]!s:.200}, "
            f"but those of env.id are {env.actions.space!s:.200}"
        )
    if env or not reader.spaces:
        return env
    observations, actions = reader.spaces
    return EnvSpec(ObservationLayout(observations), actions_of(actions), max(reward_size, 1))
