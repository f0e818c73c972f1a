"""How often each step between two exact observations was sampled. A planner's model is these."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.data.transitions import EnvSpec, Transitions

_MOST_STATES, _MOST_STATE_BYTES, _MOST_EDGES = 2**13, 2**20, 2**16
_HELD_OUT_EVERY = 20  # rows of the replay


class Edges(NamedTuple):
    """The distinct steps, sorted by their state and then their action."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    terminated: np.ndarray
    counts: np.ndarray  # [edges, 2], among most of the replay's rows and among the held-out ones


class Counts(nn.Module):
    """It gives up for good once the states or the steps between them outnumber its buffers."""

    records: Tensor  # [states, bytes]
    codes: Tensor  # [edges], each the digits of the first four of `Edges`
    counts: Tensor
    sizes: Tensor  # the states and edges in use, and the rows of the replay
    is_full: Tensor

    def __init__(self, env: EnvSpec) -> None:
        super().__init__()
        self._dtype = env.observations.dtype
        states = min(_MOST_STATES, _MOST_STATE_BYTES // self._dtype.itemsize)
        self._digits = _MOST_STATES, env.actions.size, _MOST_STATES, 2
        self.register_buffer(
            "records", torch.zeros(states, self._dtype.itemsize, dtype=torch.uint8)
        )
        self.register_buffer("codes", torch.zeros(_MOST_EDGES, dtype=torch.int64))
        self.register_buffer("counts", torch.zeros(_MOST_EDGES, 2, dtype=torch.int64))
        self.register_buffer("sizes", torch.zeros(3, dtype=torch.int64))
        self.register_buffer("is_full", torch.tensor(False))

    @property
    def states(self) -> np.ndarray:
        """As observation records."""
        return self.records[: self.sizes[0]].cpu().numpy().reshape(-1).view(self._dtype)

    @property
    def edges(self) -> Edges:
        codes, counts = self._used()
        state, action, next_state, terminated = np.unravel_index(codes, self._digits)
        return Edges(state, action, next_state, terminated == 1, counts)

    @property
    def steps(self) -> Transitions:
        """One for each edge. They have no cumulants."""
        states, edges = self.states, self.edges
        columns = states[edges.state], edges.action, states[edges.next_state]
        return Transitions.of_steps(*columns, np.zeros((len(edges.action), 1), np.float32))

    @property
    def predicted_share(self) -> float:
        """Of the held-out steps, those that the other rows had shown to be possible."""
        others, held_out = self._used()[1].T
        return float(held_out[others > 0].sum() / max(held_out.sum(), 1))

    @property
    def samples_per_row(self) -> float:
        return float(self.counts.sum() / self.sizes[2].clamp(min=1))

    def add(self, rows: Transitions, place: np.ndarray) -> None:
        """`place` says where the replay holds each row."""
        for records in rows.obs, rows.next_obs:
            for name in (
                name for name in self._dtype.names or () if self._dtype[name].base.kind == "f"
            ):
                records[name] += 0  # so that -0.0 is the same state as 0.0
        known, as_bytes = self.states, np.dtype((np.void, self._dtype.itemsize))
        seen = np.concatenate([each.view(as_bytes) for each in (known, rows.obs, rows.next_obs)])
        _, first, index = np.unique(seen, return_index=True, return_inverse=True)
        if len(first) > len(self.records):
            self.is_full.fill_(True)
            return
        state, next_state = first.argsort().argsort()[index[len(known) :]].reshape(2, -1)
        new = np.ravel_multi_index((state, rows.action, next_state, rows.terminated), self._digits)
        old, old_counts = self._used()
        codes, index = np.unique(np.concatenate([old, new]), return_inverse=True)
        if len(codes) > _MOST_EDGES:
            self.is_full.fill_(True)
            return
        counts = np.zeros((len(codes), 2), np.int64)
        counts[index[: len(old)]] = old_counts
        np.add.at(counts, (index[len(old) :], _is_held_out(place).astype(int)), 1)
        records = seen[np.sort(first)].view(np.uint8).reshape(len(first), -1)
        sizes = np.array([len(first), len(codes), max(int(self.sizes[2]), place.max() + 1)])
        arrays: list[np.ndarray] = [records, codes, counts, sizes]
        for buffer, array in zip(self.buffers(), arrays, strict=False):
            buffer[: len(array)] = torch.from_numpy(array)

    def _used(self) -> tuple[np.ndarray, np.ndarray]:
        edges = int(self.sizes[1])
        return self.codes[:edges].cpu().numpy(), self.counts[:edges].cpu().numpy()


def _is_held_out(place: np.ndarray) -> np.ndarray:
    """By a hash, or episodes of equal length would all lose the same step."""
    return place.astype(np.uint32) * np.uint32(2_654_435_761) < 2**32 // _HELD_OUT_EVERY
