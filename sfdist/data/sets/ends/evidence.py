"""All that a data set shows of where its episodes end: its marks, and how its observations move."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.marks import Mark, Role, marks_in
from sfdist.data.sets.reader import Reader
from sfdist.data.sets.table import Leaves, Table

FEWEST = 3  # cases that make a pattern
MOSTLY, SELDOM = 3 / 4, 1 / 4
_STRETCH_ROWS, _STRETCH_ENTRIES = 2**16, 32
_INTERLEAVED_ROWS, _MOST_INTERLEAVED = 4096, 256
_LEAST_PADDING = 32  # rows
_JUMP = 3  # times the upper quartile of an entry's changes
_CLEARLY = 3.5  # standard errors


class Evidence:
    """Each array has a flag for every row of the data."""

    def __init__(self, reader: Reader, chosen: str | None) -> None:
        self.reader, self.chosen, self._stretches = reader, chosen, dict[int, Stretch]()
        marks, lengths, breaks = list[dict[str, Mark]](), list[int](), list[np.ndarray]()
        kinds, padding = set(), list[int]()
        self.moves = False  # whether any next observation differs from the one before it
        for table in filter(len, reader.tables()):
            marks.append(marks_in(table, chosen))
            lengths.append(len(table))
            padding.append(_padding(table, marks[-1].values()))
            breaks.extend(self._breaks(table))
            named = (name for name, each in marks[-1].items() if each.role is not Role.UNKNOWN)
            self.has_next_obs, self.reward_size = table.has_next_obs, table.reward_size
            shapes = ((name, table.arrays[name].shape[1:]) for name in table.names)
            kinds.add((*shapes, *sorted(named)))
            if len(kinds) > 1:
                raise InputError(
                    f"{table.place(0)} begins arrays of other names or shapes than the first file's"
                )
        if not lengths:
            raise InputError("holds no steps")
        self.is_last = np.zeros(sum(lengths), bool)  # of a table
        self.is_last[np.cumsum(lengths) - 1] = True
        self.is_padding = np.zeros_like(self.is_last)
        for stop, count in zip(np.cumsum(lengths), padding, strict=True):
            self.is_padding[stop - count : stop] = self.is_last[stop - count - 1 : stop] = True
        self.is_inner = ~self.is_last  # the last row ends an episode, marked or not
        # Whether the next row does not begin at this one's next observation.
        self.breaks = np.concatenate(breaks) if breaks else np.zeros_like(self.is_last)
        self.breaks &= self.is_inner
        self.marks = [
            Mark(name, first.role, np.concatenate([each[name].rows for each in marks]))
            for name, first in marks[0].items()
            if all(name in each for each in marks)
        ]

    def differ(self, first: np.ndarray, second: np.ndarray) -> bool:
        return bool(((first != second) & self.is_inner).any())

    def stretch(self, rows: np.ndarray) -> "Stretch":
        """The one that holds the first of these rows."""
        start = int(rows.argmax()) // (_STRETCH_ROWS // 2) * (_STRETCH_ROWS // 2)
        if start not in self._stretches:
            self._stretches[start] = Stretch(self.reader, start)
        return self._stretches[start]

    def _breaks(self, table: Table) -> Iterator[np.ndarray]:
        if not table.has_next_obs:
            return
        reached: dict[str, np.ndarray] = {}  # by the last row of the part before
        for rows in table.parts():
            differs = np.zeros(len(rows) - (not reached), bool)
            for path, column in rows.obs.items():
                starts, ends = _alike(column.part, rows.next_obs[path].part)
                self.moves = self.moves or bool((starts != ends).any())
                before = np.concatenate([reached.get(path, ends[:0]), ends[:-1]])
                is_other = before != starts[len(rows) - len(before) :]
                differs |= is_other.any(tuple(range(1, ends.ndim)))
                reached[path] = ends[-1:]
            yield differs
        yield np.zeros(1, bool)


class Stretch:
    """Some consecutive rows, with a few entries of their observations."""

    def __init__(self, reader: Reader, start: int) -> None:
        parts, paid = [], []
        for place, rows in reader.parts(start):
            parts.append(_few_entries(rows.obs))
            paid.append(
                _few_entries({"": rows.reward}) if rows.reward else np.zeros((len(rows), 0))
            )
            if place.stop >= start + _STRETCH_ROWS:
                break
        seen = np.concatenate(parts)[:_STRETCH_ROWS]
        self._obs, self._following = seen[:-1], seen[1:]
        self._rewards = np.concatenate(paid)[: len(self._obs)]
        self._changes = np.abs(self._following - self._obs)
        self.rows = slice(start, start + len(self._obs))  # each has a row after it

    @property
    def shows_resets(self) -> bool:
        """Whether some entry moves so smoothly that a reset would stand out."""
        return bool(np.isfinite(self._usual_changes).any())

    @cached_property
    def jumps(self) -> np.ndarray:
        """Whether the next row's observation lies farther off than a step leads."""
        return (self._changes > _JUMP * self._usual_changes).any(1)

    @property
    def leaps(self) -> np.ndarray:
        """Jumps of most smooth entries at once, unlike that of an angle as it wraps round."""
        entries = (self._changes > _JUMP * self._usual_changes).sum(1)
        return entries > max(np.isfinite(self._usual_changes).sum() / 2, 1)

    @property
    def is_unpaid(self) -> np.ndarray:
        return np.count_nonzero(self._rewards, axis=1) == 0

    @property
    def from_first(self) -> np.ndarray:
        """How far each observation lies from the first, which is most likely a start."""
        return (np.abs(self._obs - self._obs[0]) / (self._obs.std(0) + 1e-300)).mean(1)

    def pays_apart(self, chosen: np.ndarray) -> bool:
        """Whether the reward leaps at these rows, as at a goal."""
        leap = np.abs(np.diff(self._rewards, axis=0, prepend=self._rewards[:1])).sum(1)
        others = ~(chosen | np.roll(chosen, 1))
        return bool(chosen.any() and others.any() and leap[chosen].mean() > 5 * leap[others].mean())

    def interleaving(self) -> int | None:
        """The number of environments, if each row goes on from the one so many before."""
        if len(self._obs) < 2:
            return None
        obs = self._obs[:_INTERLEAVED_ROWS] / (self._obs.std(0) + 1e-300)
        lags = range(1, min(len(obs) // 16, _MOST_INTERLEAVED) + 1)
        changes = np.array([np.abs(obs[lag:] - obs[:-lag]).mean() for lag in lags])
        if len(changes) < 2 or not self.is_continuous:
            return None
        is_apart = changes[0] > np.median(changes) / 2 and changes.min() < changes[0] / 3
        return int(changes.argmin()) + 1 if is_apart else None

    def stand_out(self, chosen: np.ndarray, others: np.ndarray) -> bool:
        """Whether the chosen rows lead on differently from the others, as resets would."""
        if not chosen.any() or others.sum() < 2:
            return True
        pairs = _numbered(np.hstack([self._obs, self._following]))
        times_seen = np.bincount(pairs, others)[pairs] - others
        is_start = (self._following == self._obs[0]).all(1)
        spread = np.abs(self._following - self._following.mean(0))
        for trait in self._following, spread, self._changes, np.log1p(times_seen), is_start:
            gap = np.abs(trait[chosen].mean(0) - trait[others].mean(0))
            error = trait[others].std(0) * np.sqrt(1 / chosen.sum() + 1 / others.sum())
            if (gap > _CLEARLY * error + 1e-9 * np.abs(trait).max(0)).any():
                return True
        return False

    @cached_property
    def is_continuous(self) -> bool:
        """Whether observations hardly ever recur, so that two cannot be equal by chance."""
        return bool(_numbered(self._following).max(initial=0) + 1 > 0.9 * len(self._following))

    @cached_property
    def _usual_changes(self) -> np.ndarray:
        """For each entry, a large change in one step. Infinite if it does not move smoothly."""
        usual = np.full(self._obs.shape[1], np.inf)
        shuffled = np.random.default_rng(0).permutation(self._obs)
        for entry, changes in enumerate(self._changes.T):
            if changes.any():
                step = np.quantile(changes[changes > 0], 0.75)
                if np.median(np.abs(shuffled[:, entry] - self._obs[:, entry])) > 2 * step:
                    usual[entry] = step
        return usual


def episodes(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last row and the length of each."""
    stops = np.flatnonzero(ends)
    return stops, np.diff(stops, prepend=-1)


def share(flags: np.ndarray, among: np.ndarray) -> float:
    return int(np.count_nonzero(flags & among)) / max(int(np.count_nonzero(among)), 1)


def _padding(table: Table, marks: Iterable[Mark]) -> int:
    """The rows of zeros at its end, as in a replay buffer that was saved before it was full."""
    known = [each.rows for each in marks if each.role is not Role.UNKNOWN]
    start = filled = max(
        (len(rows) - int(rows[::-1].argmax()) for rows in known if rows.any()), default=0
    )
    if len(table) - filled < _LEAST_PADDING:
        return 0
    for rows in table.parts(start):
        columns = (*rows.obs.values(), rows.action, rows.reward)
        is_used = np.any(
            [each.unchecked.reshape(len(rows), -1).any(1) for each in columns if each], axis=0
        )
        filled = start + int(np.flatnonzero(is_used)[-1]) + 1 if is_used.any() else filled
        start += len(rows)
    return len(table) - filled if filled and len(table) - filled >= _LEAST_PADDING else 0


def _alike(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of the two is often saved with fewer digits."""
    if first.dtype == second.dtype or not first.dtype.kind == second.dtype.kind == "f":
        return first, second
    narrower = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
    return first.astype(narrower), second.astype(narrower)


def _few_entries(leaves: Leaves) -> np.ndarray:
    flat = np.hstack([each.unchecked.reshape(len(each), -1) for each in leaves.values()])
    chosen = np.linspace(0, flat.shape[1] - 1, min(flat.shape[1], _STRETCH_ENTRIES))
    return np.nan_to_num(flat[:, chosen.round().astype(int)].astype(float), posinf=0, neginf=0)


def _numbered(rows: np.ndarray) -> np.ndarray:
    """Equal rows get equal numbers, from zero up."""
    whole = np.ascontiguousarray(rows).view(np.dtype((np.void, rows.itemsize * rows.shape[1])))
    return np.unique(whole.ravel(), return_inverse=True)[1]
