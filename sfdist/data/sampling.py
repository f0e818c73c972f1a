"""Which rows of a replay make up a block. Every step is as likely to be learned from as any."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from sfdist.data.replay import Replay
from sfdist.data.transitions import Transitions


@dataclass(frozen=True)
class Sampler(ABC):
    unit: int  # so many rows belong together, and must stay together
    mean_steps_to_goal: float | None = None  # if set, each row gets a `later_obs`

    def sample(self, replay: Replay, count: int) -> Transitions:
        slot, rows = self._rows(replay, count)
        if self.mean_steps_to_goal is None:
            return rows
        steps = replay.rng.geometric(1 / self.mean_steps_to_goal, count)
        reached, walking = slot.copy(), np.arange(count)
        for taken in range(1, int(steps.max(initial=0)) + 1):
            reached[walking] = replay.next(reached[walking])
            walking = walking[steps[walking] > taken]
        return replace(rows, later_obs=replay.observations(reached))

    @abstractmethod
    def _rows(self, replay: Replay, count: int) -> tuple[np.ndarray, Transitions]:
        """With their slots."""


class TraceSampler(Sampler):
    """Runs of `unit` neighbours in the ring, which are mostly consecutive steps."""

    def _rows(self, replay: Replay, count: int) -> tuple[np.ndarray, Transitions]:
        runs = [replay.draw(math.ceil(count / self.unit), replay.rng)]
        while len(runs) < self.unit:
            runs.append(replay.neighbours(runs[-1]))
        slot = np.column_stack(runs).ravel()[:count]
        return slot, replay.transitions(slot)


@dataclass(frozen=True)
class StackSampler(TraceSampler):
    """Adds the frames before each row. Before an episode's start, its first stands in."""

    frames: int = 4

    def _rows(self, replay: Replay, count: int) -> tuple[np.ndarray, Transitions]:
        slot, rows = super()._rows(replay, count)
        earlier = [replay.previous(slot)]
        while len(earlier) < self.frames - 1:
            earlier.insert(0, replay.previous(earlier[0]))
        follows = (slot == np.roll(replay.next(slot), 1)) & (np.arange(count) % self.unit > 0)
        frames = replay.observations(np.column_stack(earlier))
        return slot, replace(rows, earlier_obs=frames, follows=follows)


@dataclass(frozen=True)
class SequenceSampler(Sampler):
    """Up to `steps` of an episode, after a burn-in of as many (Kapturowski et al. 2019).

    It is as if each episode were cut every `steps` steps from a random offset, and the pieces were
    drawn evenly. They are laid end to end. One that would cross a `unit` only pads it, as burn-in,
    and begins again in the next: to cut it short would slight the last steps of every episode.
    """

    steps: int = 32

    def _rows(self, replay: Replay, count: int) -> tuple[np.ndarray, Transitions]:
        pieces, filled = list[tuple[np.ndarray, int]](), 0
        while filled < count:
            for sequence, burn_in in self._sequences(replay, count - filled + self.steps):
                if len(sequence) > (room := self.unit - filled % self.unit):
                    pieces += [(sequence[:room], room)]
                    filled += room
                pieces += [(sequence, burn_in)]
                if (filled := filled + len(sequence)) >= count:
                    break
        slots, burn_ins = zip(*pieces, strict=True)
        places = [np.arange(len(each)) for each in slots]
        slot, place = np.concatenate(slots)[:count], np.concatenate(places)[:count]
        is_burn_in = place < np.repeat(burn_ins, list(map(len, slots)))[:count]
        return slot, replace(replay.transitions(slot), follows=place > 0, is_burn_in=is_burn_in)

    def _sequences(self, replay: Replay, rows: int) -> list[tuple[np.ndarray, int]]:
        """About so many rows. Each sequence's slots, and how many of them are its burn-in."""
        first, rng = replay.draw(rows, replay.rng), replay.rng
        offset, begins_episode = (
            rng.integers(self.steps, size=rows),
            replay.previous(first) == first,
        )
        is_cut = begins_episode | (offset == 0)
        first, length = first[is_cut], np.where(begins_episode, offset + 1, self.steps)[is_cut]
        walk = [first]
        for _ in range(self.steps):
            walk = [replay.previous(walk[0]), *walk, replay.next(walk[-1])]
        slots = np.column_stack(walk)
        is_step = slots[:, :-1] != slots[:, 1:]  # a walk stays put at either end of an episode
        is_step &= np.arange(-self.steps, self.steps) < length[:, None]
        burn_ins = is_step[:, : self.steps].sum(1).tolist()
        return [(slots[i, :-1][is_step[i]], burn_ins[i]) for i in range(len(first))]


def trace_starts(rows: Transitions, length: int) -> np.ndarray:
    """For each row, the index of the first row of its trace, which has at most `length` rows.

    Where an observation is the whole state, a row goes on from the one before if it starts where
    that one ended. Two that fit by chance are as good a sample as two of one episode.
    """
    index = np.arange(len(rows))
    if length == 1:
        return index
    if rows.follows is None:
        goes_on = (rows.obs[1:] == rows.next_obs[:-1]) & ~rows.terminated[:-1]
    else:
        goes_on = rows.follows[1:]
    first = np.maximum.accumulate(index * np.append(False, ~goes_on))
    return index - (index - first) % length
