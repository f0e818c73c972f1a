"""What terminal marks mean. They may be terminations, time-outs, or goals that end nothing."""

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.evidence import FEWEST, MOSTLY, SELDOM, Evidence, episodes, share
from sfdist.data.sets.ends.flags import Flags
from sfdist.data.sets.ends.reading import Reading
from sfdist.data.sets.flat import OGBENCH


def stated_meaning(seen: Evidence, flags: Flags, reading: Reading) -> str:
    """As `data.terminals`, if the user or the format says it, and else auto."""
    if reading.terminals != "auto":
        return reading.terminals
    if seen.reader.declares_ends:
        return "terminations"
    if not flags.names:
        raise InputError(
            "there is no array terminals, nor any other that is known to mark ends. Add it, or "
            "set data.terminals=ignore if nothing terminates"
        )
    if seen.reader.format == OGBENCH:
        if (seen.is_last & ~flags.terminal).any():
            raise flags.unclear("does not mark the last row, as it would in an OGBench file")
        return "timeouts"
    if flags.names == ["terminals"] and not seen.reward_size and flags.terminal.any():
        raise flags.unclear("could mark terminations, as in D4RL, or every end, as in OGBench")
    return "auto"


def are_goals(seen: Evidence, flags: Flags, reading: Reading) -> bool:
    """AntMaze marks each row near a goal as terminal, and walks on."""
    terminal = flags.terminal
    follows = np.roll(terminal & seen.is_inner, 1)
    arrives = terminal & ~follows & ~np.roll(flags.timed_out | seen.breaks | seen.is_last, 1)
    come_in_runs = share(terminal, follows) > max(SELDOM, 5 * share(terminal, ~follows))
    if not (come_in_runs and arrives.any() and (terminal & follows).sum() >= FEWEST):
        return False
    stretch = seen.stretch(arrives)
    resets = share(stretch.jumps | seen.breaks[stretch.rows], arrives[stretch.rows])
    if resets < SELDOM and (stretch.shows_resets or seen.breaks.any()):
        return True
    if resets <= 1 / 2 and reading.is_reward_free:
        raise flags.unclear("has its marks in runs, as near a goal that the agent walks past")
    return False


def time_outs(
    seen: Evidence, flags: Flags, ends: np.ndarray, reading: Reading, meaning: str
) -> np.ndarray:
    """The terminal marks that are no terminations."""
    if meaning not in ("auto", "dones"):
        return flags.terminal & (meaning == "timeouts")
    stops, lengths = episodes(ends)
    longest, found = int(lengths.max()), np.zeros_like(ends)
    # A time-out that is not terminal shows that the marks tell the two apart.
    if meaning == "dones" or not (flags.timed_out & ~flags.terminal & seen.is_inner).any():
        found = flags.timed_out & flags.terminal
        if found.any() and meaning == "auto":
            found &= _are_time_outs(flags, reading, longest, flags.timeouts[0].name)
    is_dones = meaning == "dones" or flags.may_be_dones
    for length in _possible_limits(lengths, reading.time_limit, is_dones, bool(flags.timeouts)):
        (rows := np.zeros_like(ends))[stops[lengths == length]] = True
        if (rows & seen.is_inner & (flags.timed_out | ~flags.terminal)).any():
            continue
        rows &= flags.terminal & ~flags.timed_out
        if rows.any() and (meaning == "dones" or _end_by_time(seen, flags, reading, rows, length)):
            found |= rows
    if meaning == "auto" and not flags.timeouts and (flags.terminal & ~found)[:-1].any():
        _require_kinds(seen, flags)
    return found


def _are_time_outs(flags: Flags, reading: Reading, longest: int, timeouts: str) -> bool:
    """Of rows that have both marks, where every time-out has."""
    terminates = reading.terminates_after(longest)
    if terminates or flags.may_be_dones or (terminates is False and longest == reading.time_limit):
        return not terminates
    raise flags.unclear(f"marks every row of {timeouts}, so it may hold time-outs too")


def _possible_limits(
    lengths: np.ndarray, limit: int | None, is_dones: bool, has_timeouts: bool
) -> list[int]:
    """The known limit, and the lengths at which episodes pile up."""
    found, counts = np.unique(lengths, return_counts=True)
    below = np.append(0, counts.cumsum())
    near = below[found.searchsorted(found + 2, "right")] - below[found.searchsorted(found - 2)]
    is_pile = (found > 1) & (counts >= FEWEST)
    is_longest = found == found[-1]
    is_possible = is_pile & is_longest & (2 * counts > near)
    if is_dones:  # its name says that any time-out is among them
        is_possible |= is_pile & (counts > MOSTLY * near) & (counts > len(lengths) / 10)
        is_unknown = (limit is None or found[-1] > limit) and not has_timeouts
        is_possible |= is_longest & (found > 1) & is_unknown
    return found[is_possible | (is_longest & (found == limit))].tolist()


def _end_by_time(
    seen: Evidence, flags: Flags, reading: Reading, rows: np.ndarray, length: int
) -> bool:
    """Whether these episodes, which are all terminal and equally long, were in fact cut."""
    if terminates := reading.terminates_after(length):
        return False
    if length == reading.time_limit:
        if flags.may_be_dones or terminates is False:
            return True
    else:
        stretch = seen.stretch(rows)
        says_so = flags.timeouts and not flags.may_be_dones and terminates is None
        if says_so or stretch.pays_apart(rows[stretch.rows]):
            return False
    raise flags.unclear(f"ends every episode of {length:,} rows, which may be a time limit")


def _require_kinds(seen: Evidence, flags: Flags) -> None:
    if flags.terminals is None:
        raise flags.unclear("marks ends, but no array terminals says which of them terminate")
    if flags.may_be_dones and share(seen.breaks, ~flags.terminal) > 1 / 2:
        raise flags.unclear("may hold time-outs too, which shuffled rows cannot show")
