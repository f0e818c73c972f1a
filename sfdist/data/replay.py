"""A ring of observations on any device, each stored once and linked to the one that followed it."""

import numpy as np
import torch
from numpy.lib import recfunctions
from torch import Tensor

from sfdist.base.state import State
from sfdist.data.ring import Ring
from sfdist.data.sampling import Windows
from sfdist.data.steps import Columns, Steps
from sfdist.data.tensors import field_of
from sfdist.data.transitions import EnvSpec, Rollout

_INDEX_BYTES = 16  # a row's two links, and its places in the two tables of steps
_STEP_FIELDS = "action", "cumulants", "terminated", "truncated", "task"


def bytes_per_row(spec: EnvSpec) -> int:
    return _row_dtype(spec).itemsize + _INDEX_BYTES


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


class Replay(Steps):
    """The newest `capacity` observations, and the steps between them."""

    def __init__(self, spec: EnvSpec, capacity: int, windows: Windows, device: str = "cpu") -> None:
        self._dtype, self._ring = _row_dtype(spec), Ring(capacity, device)
        super().__init__(spec, self._ring, windows, device)
        # The records' bytes, so that one gather takes whole rows of any types.
        self._rows = torch.empty((capacity, self._dtype.itemsize), dtype=torch.uint8, device=device)
        self.record_bytes = self._dtype.itemsize
        self._newest_position: dict[int, int] = {}  # of each environment

    def add(self, rollout: Rollout) -> None:
        steps, ring = rollout.transitions, self._ring
        if 2 * len(steps) > ring.capacity:
            raise ValueError(f"{len(steps)} steps do not fit in a ring of {ring.capacity} rows")
        position, next_position = self._place(rollout)
        changed = np.union1d(position, next_position)
        rows, begins = np.zeros(len(changed), self._dtype), changed.searchsorted(position)
        rows["obs"][changed.searchsorted(next_position)] = steps.next_obs
        for name in ("obs", *_STEP_FIELDS):
            rows[name][begins] = getattr(steps, name)
        self._write(changed, rows, position, next_position)
        self._newest_position.update(
            zip(rollout.env_id.tolist(), next_position.tolist(), strict=True)
        )

    def state_dict(self) -> State:
        """All but the rows, which `rows_at` gives."""
        return {
            "oldest": self._ring.oldest,
            "written": self._ring.written,
            "newest_position": list(self._newest_position.items()),
        }

    def rows_at(self, positions: np.ndarray) -> State:
        slot = self._moved(positions % self._ring.capacity)
        rows_to_next = self._ring.rows_to_next(slot).int().cpu().numpy()
        return {"rows": self._records(slot), "rows_to_next": rows_to_next}

    def keeps_places(self, state: State) -> bool:
        """Whether a saved ring's rows can have the same positions in this one."""
        return bool(len(state["rows"]) == min(state["written"], self._ring.capacity))

    def load_state_dict(self, state: State) -> None:
        """Into an empty replay. The state has all of its ring's rows, by their slots."""
        if not self.keeps_places(state):  # the capacity has changed
            self.take_share(state, share=0, shares=1)
            return
        rows, ring = self._bytes(state["rows"]), self._ring
        if len(rows) == ring.capacity:  # a full ring is taken over, so it is never there twice
            self._rows = rows
        self._rows[: len(rows)] = rows
        ring.written = state["written"] - len(rows)
        position = np.arange(ring.written, state["written"])
        rows_to_next = state["rows_to_next"][position % ring.capacity]
        ring.extend(len(rows), *map(self._moved, _steps(position, rows_to_next)))
        self._newest_position = dict(state["newest_position"])

    def take_share(self, state: State, share: int, shares: int) -> None:
        """Add one of so many equal parts of a saved ring. Together they hold each step once."""
        filled, capacity = len(state["rows"]), self._ring.capacity
        oldest_first = np.arange(state["written"] - filled, state["written"])
        position = np.array_split(oldest_first, shares)[share]
        next_position = position + state["rows_to_next"][position % filled]
        taken = np.union1d(position, next_position)  # with the observations that end its steps
        rows_to_next = np.zeros(len(taken), np.int64)
        rows_to_next[: len(position)] = taken.searchsorted(next_position) - np.arange(len(position))
        taken, rows_to_next = taken[-capacity:], rows_to_next[-capacity:]
        new = self._ring.written + np.arange(len(taken))
        self._write(new, state["rows"][taken % filled], *_steps(new, rows_to_next))

    def _write(
        self, changed: np.ndarray, rows: np.ndarray, position: np.ndarray, next_position: np.ndarray
    ) -> None:
        """Puts rows at the `changed` positions, and links the steps among them."""
        ring = self._ring
        self._rows.index_copy_(0, self._moved(changed % ring.capacity), self._bytes(rows))
        count = int((changed >= ring.written).sum())
        ring.extend(count, self._moved(position), self._moved(next_position))

    def _place(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Where each step's two observations go. One that is there already is not added again."""
        is_new, written = rollout.is_first.copy(), self._ring.written
        oldest_safe = max(written + 2 * len(is_new) - self._ring.capacity, 0)
        continued = {}
        for row in np.flatnonzero(np.diff(rollout.env_id, prepend=-1)):
            newest = self._newest_position.get(int(rollout.env_id[row]), -1)
            if is_new[row] or newest < oldest_safe:
                is_new[row] = True
            else:
                continued[row] = newest
        next_position = written + np.cumsum(1 + is_new) - 1
        position = next_position - 1
        position[list(continued)] = list(continued.values())
        return position, next_position

    def _steps_at(self, slot: Tensor) -> Columns:
        rows = self._rows.index_select(0, slot)
        return Columns(*(field_of(rows, self._dtype, name) for name in Columns._fields))

    def _observations_at(self, slot: Tensor) -> Tensor:
        return field_of(self._rows.index_select(0, slot), self._dtype, "obs")

    def _records(self, slot: Tensor) -> np.ndarray:
        return self._rows.index_select(0, slot).cpu().numpy().reshape(-1).view(self._dtype)

    def _bytes(self, rows: np.ndarray) -> Tensor:
        if rows.dtype != self._dtype:  # numpy assigns records by position, and not by name
            rows = recfunctions.require_fields(rows, self._dtype)
        return super()._bytes(rows)


def _steps(position: np.ndarray, rows_to_next: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two positions of each step that begins at one of these rows."""
    is_step = rows_to_next > 0
    return position[is_step], (position + rows_to_next)[is_step]
