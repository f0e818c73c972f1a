"""A ring of observations, each stored once and linked to the one that followed it."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.lib import recfunctions

from sfdist.base.state import State
from sfdist.data.transitions import EnvSpec, Rollout, Transitions

if TYPE_CHECKING:
    from sfdist.data.sampling import Sampler

_NO_STEP = 0


def bytes_per_row(spec: EnvSpec) -> int:
    return _row_dtype(spec).itemsize + 2 * np.dtype(np.int32).itemsize


def _row_dtype(spec: EnvSpec) -> np.dtype:
    """An observation, and the step that was taken from it, if any."""
    vector = (np.float32, (spec.num_cumulants,))
    return np.dtype(
        [
            ("obs", spec.observations.dtype),
            ("action", spec.actions.stored_dtype, spec.actions.shape),
            ("cumulants", *vector),
            ("terminated", bool),
            ("truncated", bool),
            ("task", *vector),
        ]
    )


class Replay:
    """Uniform replay over the newest `capacity` observations.

    A step's next observation is always written after its first, and the oldest rows go first, so
    no forward link can point at a row that has been overwritten.
    """

    def __init__(
        self, spec: EnvSpec, capacity: int, rng: np.random.Generator, sampler: "Sampler"
    ) -> None:
        self._sampler, self._action_dtype = sampler, spec.actions.dtype
        self._rows = np.zeros(capacity, _row_dtype(spec))
        self._rows_to_next = np.full(capacity, _NO_STEP, np.int32)
        self._rows_to_previous = np.full(capacity, _NO_STEP, np.int32)
        self._capacity = capacity
        self.rng = rng
        self._written = 0  # positions count all rows ever written; the slot is the remainder
        self._newest_position: dict[int, int] = {}  # of each environment

    def __len__(self) -> int:
        """The number of steps that can be sampled."""
        return int(np.count_nonzero(self._rows_to_next))

    def add(self, rollout: Rollout) -> None:
        steps = rollout.transitions
        if 2 * len(steps) > self._capacity:
            raise ValueError(f"{len(steps)} steps do not fit in a ring of {self._capacity} rows")
        position, next_position, is_new = self._place(rollout)
        slot, next_slot = position % self._capacity, next_position % self._capacity

        self._rows["obs"][slot[is_new]] = steps.obs[is_new]
        self._rows["obs"][next_slot] = steps.next_obs
        for name in ("action", "cumulants", "terminated", "truncated", "task"):
            self._rows[name][slot] = getattr(steps, name)
        self._rows_to_next[next_slot] = _NO_STEP
        self._rows_to_next[slot] = self._rows_to_previous[next_slot] = next_position - position
        self._rows_to_previous[slot[is_new]] = _NO_STEP

        self._written = int(next_position[-1]) + 1
        self._newest_position.update(
            zip(rollout.env_id.tolist(), next_position.tolist(), strict=True)
        )

    def sample(self, count: int) -> Transitions:
        """Rows to learn from."""
        return self._sampler.sample(self, count)

    def peek(self, count: int, rng: np.random.Generator) -> Transitions:
        """Drawn by another generator, so that training is not disturbed."""
        return self.transitions(self.draw(count, rng))

    def state_dict(self) -> State:
        """Holds views of the ring, not copies."""
        return {
            "rows": self._rows[: self._written],
            "rows_to_next": self._rows_to_next[: self._written],
            "written": self._written,
            "newest_position": list(self._newest_position.items()),
            "rng": self.rng.bit_generator.state,
        }

    def rows_at(self, positions: np.ndarray) -> State:
        slot = positions % self._capacity
        return {"rows": self._rows.take(slot), "rows_to_next": self._rows_to_next[slot]}

    def keeps_places(self, state: State) -> bool:
        """Whether a saved ring's rows can have the same positions in this one."""
        return bool(len(state["rows"]) == min(state["written"], self._capacity))

    def load_state_dict(self, state: State) -> None:
        filled = len(rows := self._by_name(state["rows"]))
        if self.keeps_places(state):
            if filled == self._capacity:  # a full ring is taken over, so it is never there twice
                self._rows = rows
            self._rows[:filled], self._rows_to_next[:filled] = rows, state["rows_to_next"]
            self._written, self._newest_position = state["written"], dict(state["newest_position"])
            self._link_back()
        else:  # the capacity has changed
            self.take_share(state, share=0, shares=1)
        self.rng.bit_generator.state = state["rng"]

    def take_share(self, state: State, share: int, shares: int) -> None:
        """Add one of so many equal parts of a saved ring. Together they hold each step once."""
        filled = len(state["rows"])
        oldest_first = np.arange(state["written"] - filled, state["written"])
        position = np.array_split(oldest_first, shares)[share]
        next_position = position + state["rows_to_next"][position % filled]
        taken = np.union1d(position, next_position)  # with the observations that end its steps
        rows_to_next = np.full(len(taken), _NO_STEP)
        rows_to_next[: len(position)] = taken.searchsorted(next_position) - np.arange(len(position))
        taken, rows_to_next = taken[-self._capacity :], rows_to_next[-self._capacity :]
        slot = (self._written + np.arange(len(taken))) % self._capacity
        self._rows[slot] = self._by_name(state["rows"][taken % filled])
        self._rows_to_next[slot] = rows_to_next
        self._written += len(taken)
        self._link_back()

    def _link_back(self) -> None:
        steps = np.flatnonzero(self._rows_to_next)
        self._rows_to_previous[:] = _NO_STEP
        self._rows_to_previous[self.next(steps)] = self._rows_to_next[steps]

    def _by_name(self, saved: np.ndarray) -> np.ndarray:
        """numpy assigns records by position. A field that the saved ones lack is zero."""
        dtype = self._rows.dtype
        return saved if saved.dtype == dtype else recfunctions.require_fields(saved, dtype)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Slots that begin a step, each as likely as any other."""
        if not self._written:
            raise ValueError("the replay is empty")
        slot = np.empty(count, np.int64)
        redraw = np.arange(count)
        while len(redraw):  # an episode's last observation begins no step
            slot[redraw] = rng.integers(min(self._written, self._capacity), size=len(redraw))
            redraw = redraw[self._rows_to_next[slot[redraw]] == _NO_STEP]
        return slot

    def neighbours(self, slot: np.ndarray) -> np.ndarray:
        """The next slots round the ring that begin a step, which is mostly the following step."""
        filled = min(self._written, self._capacity)
        slot = (slot + 1) % filled
        while (is_empty := self._rows_to_next[slot] == _NO_STEP).any():
            slot = (slot + is_empty) % filled
        return slot

    def next(self, slot: np.ndarray) -> np.ndarray:
        """Of the following observation. An episode's last is its own next."""
        return (slot + self._rows_to_next[slot]) % self._capacity

    def previous(self, slot: np.ndarray) -> np.ndarray:
        """An episode's first observation is its own previous, as is the oldest that is left."""
        back, older = self._rows_to_previous[slot], (slot - self._written) % self._capacity
        return (slot - back * (back <= older)) % self._capacity

    def observations(self, slot: np.ndarray) -> np.ndarray:
        return self._rows["obs"][slot]

    def transitions(self, slot: np.ndarray) -> Transitions:
        rows, following = self._rows.take(slot), self._rows.take(self.next(slot))
        return Transitions(
            obs=rows["obs"].copy(),
            action=rows["action"].astype(self._action_dtype),
            cumulants=rows["cumulants"].copy(),
            next_obs=following["obs"].copy(),
            terminated=rows["terminated"].copy(),
            truncated=rows["truncated"].copy(),
            task=rows["task"].copy(),
        )

    def _place(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each step's two observations go, and whether the first needs a row of its own."""
        is_new = rollout.is_first.copy()
        oldest_safe = max(self._written + 2 * len(is_new) - self._capacity, 0)
        continued = {}
        for row in np.flatnonzero(np.diff(rollout.env_id, prepend=-1)):
            newest = self._newest_position.get(int(rollout.env_id[row]), -1)
            if is_new[row] or newest < oldest_safe:
                is_new[row] = True
            else:
                continued[row] = newest
        next_position = self._written + np.cumsum(1 + is_new) - 1
        position = next_position - 1
        position[list(continued)] = list(continued.values())
        return position, next_position, is_new
