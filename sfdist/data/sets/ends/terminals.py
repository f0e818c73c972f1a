"""What terminal marks mean. They may be terminations, time-outs, or goals that end nothing."""

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.evidence import FEWEST, SELDOM, Evidence, episodes, share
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
    longest = int(lengths.max())
    if (flags.timed_out & (seen.is_inner | flags.terminal)).any():
        suspects, cause = flags.timed_out, f"every row of {flags.timeouts[0].name}"
    else:
        suspects, cause = np.zeros_like(ends), f"every episode of {longest:,} rows, the longest"
        is_limit = meaning == "dones" or _may_be_the_limit(lengths, flags, reading.time_limit)
        suspects[stops[lengths == longest]] = is_limit
    if meaning == "dones":
        return suspects & flags.terminal
    # Where some time-out is unmarked, the marks are known to tell the two apart.
    is_unmarked = suspects & ~flags.terminal & seen.is_inner
    suspects = suspects & flags.terminal & ~is_unmarked.any()
    terminates = reading.terminates_after(longest) if suspects.any() else True
    if terminates:
        suspects = np.zeros_like(ends)
    elif not _are_time_outs(flags, suspects, longest == reading.time_limit, terminates):
        raise flags.unclear(f"marks {cause}, so it may hold time-outs too")
    if not flags.timeouts and (flags.terminal & ~suspects & seen.is_inner).any():
        _require_kinds(seen, flags)
    return suspects


def _may_be_the_limit(lengths: np.ndarray, flags: Flags, limit: int | None) -> bool:
    """Whether the longest episodes may have been cut. Some files have a row more or less."""
    longest = int(lengths.max())
    if longest == limit or flags.timeouts or longest == 1:
        return longest == limit
    counts = np.bincount(longest - lengths, minlength=3)
    is_piled = counts[0] >= max(FEWEST, counts[1] + counts[2] + 1)
    if flags.may_be_dones:
        return bool(is_piled or limit is None or longest > limit)
    return bool(is_piled and abs((limit or longest) - longest) <= 1)


def _are_time_outs(
    flags: Flags, suspects: np.ndarray, is_at_limit: bool, terminates: bool | None
) -> bool:
    if flags.may_be_dones:
        return is_at_limit or bool((suspects & flags.timed_out).any())
    return is_at_limit and terminates is False


def _require_kinds(seen: Evidence, flags: Flags) -> None:
    if flags.terminals is None:
        raise flags.unclear("marks ends, but no array terminals says which of them terminate")
    if flags.may_be_dones and share(seen.breaks, ~flags.terminal) > 1 / 2:
        raise flags.unclear("may hold time-outs too, which shuffled rows cannot show")
