"""A shard's rows in checkpoints. Each row is written once, to a segment that later ones share."""

from collections.abc import Callable

import numpy as np

from sfdist.base.state import State, from_bytes, to_bytes
from sfdist.data.replay import Replay
from sfdist.data.steps import Steps
from sfdist.storage.checkpoint import Digests, Draft

# Fewer new rows stay in the checkpoint itself, or frequent saves would leave a mass of files.
_LEAST_SEGMENT_BYTES, _MOST_SEGMENT_BYTES = 2**22, 2**26


class ReplayWriter:
    def __init__(self, replay: Steps, name: str, saved: State | None = None) -> None:
        """`saved` is the state that the replay was loaded from, if its rows kept their places."""
        self.replay, self._name, saved = replay, name, saved or {}
        self._segments: list[tuple[str, int]] = saved.get("segments", [])  # with where each stops
        # Each environment's newest row at that time. Its step is filled in later.
        self._open_rows: list[int] = saved.get("open_rows", [])

    def save(self, draft: Draft) -> Digests:
        if not isinstance(replay := self.replay, Replay):  # a data set's rows are read again
            return draft.digests
        state = replay.state_dict()
        oldest, stop = state["oldest"], state["written"]
        self._segments = [each for each in self._segments if each[1] > oldest]
        if not draft.has_shared([name for name, _ in self._segments]):
            self._segments = []  # someone has removed one, so all rows are written again
        start = self._segments[-1][1] if self._segments else oldest
        changed = sorted(position for position in self._open_rows if oldest <= position < start)
        positions = np.concatenate([np.array(changed, np.int64), np.arange(start, stop)])
        if (size := (stop - start) * replay.record_bytes) >= _LEAST_SEGMENT_BYTES:
            for part in np.array_split(
                positions, min(-(-size // _MOST_SEGMENT_BYTES), stop - start)
            ):
                name = draft.write_shared(to_bytes(_piece(replay, part)))
                self._segments.append((name, max(int(part[-1]) + 1, start)))
            self._open_rows = [position for _, position in state["newest_position"]]
            positions = positions[:0]
        draft.keep_shared(name for name, _ in self._segments)
        own = {"segments": self._segments, "open_rows": self._open_rows}
        return draft.write(self._name, to_bytes(state | own | _piece(replay, positions)))


def with_all_rows(saved: State, read: Callable[[str], bytes]) -> State:
    """As `Replay.load_state_dict` takes it."""
    count = saved["written"] - saved["oldest"]
    whole = {name: np.zeros(count, saved[name].dtype) for name in ("rows", "rows_to_next")}
    for name, _ in [*saved["segments"], (None, None)]:
        piece = from_bytes(read(name)) if name else saved
        positions = np.concatenate([piece["changed"], np.arange(*piece["span"])])
        is_left = positions >= saved["oldest"]
        for column, values in whole.items():
            values[positions[is_left] % count] = piece[column][is_left]
    return saved | whole


def _piece(replay: Replay, positions: np.ndarray) -> State:
    """The positions ascend. Most are one span at the end, which need not be listed."""
    first = int(np.flatnonzero(np.diff(positions, prepend=-2) > 1).max(initial=0))
    span = [int(positions[first]), int(positions[-1]) + 1] if len(positions) else [0, 0]
    return {"changed": positions[:first], "span": span} | replay.rows_at(positions)
