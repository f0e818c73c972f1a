"""A ring of observations on any device, each stored once and linked to the one that followed it."""

import numpy as np
import torch
from numpy.lib import recfunctions
from torch import Tensor

from sfdist.base.state import State
from sfdist.data.batch import Batch
from sfdist.data.feed import Sampler
from sfdist.data.observations import MASK
from sfdist.data.ring import Ring
from sfdist.data.sampling import Windows
from sfdist.data.tensors import Observations, field_of
from sfdist.data.transitions import EnvSpec, Rollout, Transitions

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


class Replay(Sampler):
    """Uniform replay over the newest `capacity` observations. It draws from torch's generator."""

    def __init__(self, spec: EnvSpec, capacity: int, windows: Windows, device: str = "cpu") -> None:
        self.device, self._spec, self._windows = device, spec, windows
        self._dtype, self._ring = _row_dtype(spec), Ring(capacity, device)
        # The records' bytes, so that one gather takes whole rows of any types.
        self._rows = torch.empty((capacity, self._dtype.itemsize), dtype=torch.uint8, device=device)
        self.record_bytes = self._dtype.itemsize
        self._newest_position: dict[int, int] = {}  # of each environment

    def __len__(self) -> int:
        """The number of steps that can be sampled."""
        return len(self._ring.steps)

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

    def sample(self, rows: int) -> Batch:
        ring, windows = self._ring, self._windows
        slot, follows, weight = windows.draw(ring, rows)
        now = self._rows.index_select(0, slot)
        following = self._rows.index_select(0, ring.next.index_select(0, slot))
        action, cumulants, terminated, task = (
            field_of(now, self._dtype, name)
            for name in ("action", "cumulants", "terminated", "task")
        )
        earlier_obs = later_obs = None
        if windows.frames > 1:
            frames = self._rows.index_select(0, windows.earlier(ring, slot).flatten())
            earlier_obs = [leaf.unflatten(0, (rows, -1)) for leaf in self._leaves(frames)]
        if horizon := windows.goal_horizon:
            later_obs = self._leaves(self._rows.index_select(0, windows.later(ring, slot, horizon)))
        return Batch(
            obs=self._leaves(now),
            action=action if action.is_floating_point() else action.long(),
            cumulants=cumulants,
            next_obs=self._leaves(following),
            terminated=terminated,
            task=task,
            follows=follows,
            weight=weight,
            phi=cumulants,
            z=task,
            mask=self._mask(now),
            next_mask=self._mask(following),
            earlier_obs=earlier_obs,
            later_obs=later_obs,
            window=windows.length,
        )

    def peek(self, count: int, rng: np.random.Generator) -> Transitions:
        """Steps to be labelled. They are drawn by another generator than the learner's."""
        slot = self._ring.steps.at(self._moved(rng.integers(len(self), size=count)))
        rows, following = self._records(slot), self._records(self._ring.next[slot])
        columns = {name: rows[name].copy() for name in ("obs", *_STEP_FIELDS)}
        columns["action"] = columns["action"].astype(self._spec.actions.dtype)
        return Transitions(**columns, next_obs=following["obs"].copy())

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

    def _leaves(self, rows: Tensor) -> Observations:
        layout, obs = self._spec.observations, field_of(rows, self._dtype, "obs")
        return [field_of(obs, layout.dtype, name) for name in layout.fields]

    def _mask(self, rows: Tensor) -> Tensor | None:
        layout, obs = self._spec.observations, field_of(rows, self._dtype, "obs")
        return field_of(obs, layout.dtype, MASK) if layout.mask_size else None

    def _records(self, slot: Tensor) -> np.ndarray:
        return self._rows.index_select(0, slot).cpu().numpy().reshape(-1).view(self._dtype)

    def _bytes(self, rows: np.ndarray) -> Tensor:
        if rows.dtype != self._dtype:  # numpy assigns records by position, and not by name
            rows = recfunctions.require_fields(rows, self._dtype)
        return self._moved(rows.view(np.uint8).reshape(len(rows), self._dtype.itemsize))

    def _moved(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _steps(position: np.ndarray, rows_to_next: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two positions of each step that begins at one of these rows."""
    is_step = rows_to_next > 0
    return position[is_step], (position + rows_to_next)[is_step]
