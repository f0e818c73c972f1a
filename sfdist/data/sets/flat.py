"""One file of episodes laid end to end. D4RL's and OGBench's share names, but not meanings."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.files import arrays_in
from sfdist.data.sets.reader import Reader, Steps, after, column_in, leaves_in, rows_of

# A file whose optional array has another name would still be read, but would mean something else.
_LOOKALIKES = {
    "rewards": r"rew(ard)?s?|r",
    "timeouts": r"time_?outs?|trunc(ations?|ateds?)?",
    "next_observations": r"next_?(obs|observations?|states?)|(obs|observations?)_next",
}


class D4rlReader(Reader):
    """`terminals` marks a termination, and `timeouts` the last step of an episode that was cut."""

    format = "D4RL"

    def __init__(self, path: Path, time_limit: int | None) -> None:
        self.files, self._time_limit = [path], time_limit

    def read(self) -> Iterator[Steps]:
        with arrays_in(self.files[0]) as arrays:
            count = len(action := column_in(arrays, "actions"))
            obs = leaves_in(arrays, "observations", count)
            reward = column_in(arrays, "rewards", count) if "rewards" in arrays else None
            terminated = column_in(arrays, "terminals", count).flags()
            timed_out = self._timeouts(arrays, terminated)
            is_first = after(terminated | timed_out)
            if _has_successors(arrays):
                next_obs = leaves_in(arrays, "next_observations", count)
                yield _split_at_jumps(Steps(obs, action, reward, next_obs, terminated, is_first))
                return
        if terminated.sum() > 1 and timed_out[terminated].all():
            raise InputError(
                "every row of terminals is in timeouts too, so all terminal steps would be "
                "dropped. Keep timeouts for episodes that were cut, or add next_observations"
            )
        # The row after a termination begins another episode, so the last state stands in for it.
        next_obs = rows_of(obs, np.minimum(np.arange(count) + ~terminated, count - 1))
        steps = Steps(obs, action, reward, next_obs, terminated, is_first)
        yield steps[np.flatnonzero(~timed_out[:-1])]

    def _timeouts(self, arrays: Mapping[str, Any], terminated: np.ndarray) -> np.ndarray:
        if "timeouts" in arrays:
            return column_in(arrays, "timeouts", len(terminated)).flags()
        if "rewards" not in arrays and terminated.any():
            raise InputError(
                "terminals could mark terminations, as in D4RL, or the ends of trajectories, as "
                "in OGBench. Add an array timeouts, and keep terminals for terminations"
            )
        if _has_successors(arrays):
            return np.zeros_like(terminated)
        if self._time_limit is None:
            raise InputError(
                "with neither timeouts nor next_observations, nothing says where an episode was "
                "cut. Add either array, or set env.max_episode_steps to the time limit"
            )
        row = np.arange(len(terminated))
        age = row + 1 - np.maximum.accumulate(row * after(terminated))
        return age % self._time_limit == 0


class OgbenchReader(Reader):
    """`terminals` marks a trajectory's last state, whose action leads nowhere. None terminates."""

    format = "OGBench"

    def __init__(self, path: Path) -> None:
        self.files = [path]

    def read(self) -> Iterator[Steps]:
        with arrays_in(self.files[0]) as arrays:
            count = len(action := column_in(arrays, "actions"))
            obs = leaves_in(arrays, "observations", count)
            # Its compact form marks the last two rows as terminal, and the very last as not valid.
            marks = column_in(arrays, "valids" if "valids" in arrays else "terminals", count)
        is_last = marks.flags() ^ (marks.name == "valids")
        marks[-1:].refuse(
            ~is_last[-1:],
            "ends no trajectory, as the last row of an OGBench file would. For a D4RL-style file, "
            "add an array timeouts",
        )
        next_obs = rows_of(obs, np.minimum(np.arange(count) + 1, count - 1))
        steps = Steps(obs, action, None, next_obs, np.zeros(count, bool), after(is_last))
        yield steps[np.flatnonzero(~is_last)]


def flat_reader(path: Path, time_limit: int | None) -> Reader:
    with arrays_in(path) as arrays:
        if "masks" in arrays and "timeouts" not in arrays:
            raise InputError(
                "masks belongs to OGBench's single tasks, whose rewards and terminals mean other "
                "things than D4RL's. Give OGBench's own file, or for D4RL's meanings add timeouts"
            )
        names = {re.split("[/.]", name)[0] for name in arrays}
        for wanted, lookalike in _LOOKALIKES.items():
            for name in sorted(names) if wanted not in names else []:
                if re.fullmatch(lookalike, name, re.IGNORECASE):
                    raise InputError(f"{name} would be passed over. Name it {wanted}, as D4RL does")
        is_d4rl = "rewards" in arrays or "timeouts" in arrays or _has_successors(arrays)
    return D4rlReader(path, time_limit) if is_d4rl else OgbenchReader(path)


def _has_successors(arrays: Mapping[str, Any]) -> bool:
    return any(name.startswith("next_observations") for name in arrays)


def _split_at_jumps(steps: Steps) -> Steps:
    """A row that does not start where the last one ended begins an episode, flagged or not."""
    if steps.obs.keys() != steps.next_obs.keys():
        raise InputError("observations and next_observations have different keys")
    has_moved, is_broken, is_flagged = np.zeros(len(steps), bool), False, steps.is_first.copy()
    for path, column in steps.obs.items():
        starts, ends = column.array, steps.next_obs[path].array
        if starts.shape != ends.shape:
            raise InputError(f"next_{column.name} has the shape {ends.shape}, not {starts.shape}")
        if starts.dtype != ends.dtype:  # one is often rounded
            narrower = min(starts.dtype, ends.dtype, key=lambda dtype: dtype.itemsize)
            starts, ends = starts.astype(narrower), ends.astype(narrower)
        entries = tuple(range(1, starts.ndim))
        has_jumped = (starts[1:] != ends[:-1]).any(entries)
        is_broken = is_broken or (has_jumped & ~is_flagged[1:]).any()
        has_moved |= (starts != ends).any(entries)
        steps.is_first[1:] |= has_jumped
    if is_broken and not has_moved.any():
        raise InputError("next_observations equals observations in every row. Was an array reused?")
    return steps
