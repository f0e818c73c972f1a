"""One account of every row, from all the evidence. Where that conflicts, the data is refused."""

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends import resets, terminals
from sfdist.data.sets.ends.evidence import Evidence
from sfdist.data.sets.ends.flags import Flags
from sfdist.data.sets.ends.reading import Fate, Reading, closed


def account(seen: Evidence, reading: Reading) -> tuple[np.ndarray, list[str]]:
    """The `Fate` of each row, and notes on anything that was not read as it stands."""
    flags, notes = Flags.of(seen, seen.chosen), list[str]()
    meaning = terminals.stated_meaning(seen, flags, reading)
    is_open = reading.terminals == "auto" and meaning != "timeouts"
    are_goals = bool(is_open and flags.terminals) and terminals.are_goals(seen, flags, reading)
    flags.require_agreement(seen, bool(seen.chosen), are_goals or meaning != "auto")
    if are_goals:  # they end the task that the stored rewards are for, and no other
        meaning = "ignore" if reading.is_reward_free else "terminations"
    if meaning == "ignore" and (count := flags.terminal.sum()):
        notes += [f"Episodes go on past the {count:,} rows that {flags.name} marks."]
        flags = flags.without_terminals()

    idle = np.zeros_like(seen.is_last)  # rows that hold only an episode's last observation
    if not (seen.reader.declares_ends or are_goals or meaning == "timeouts"):
        if resets.mark_final_observations(seen, flags):
            idle, flags = flags.listed, flags.a_row_earlier()
        elif resets.have_reset_rows(seen, flags):
            idle = np.roll(flags.marked & seen.is_inner, 1)
    for rows, what in (idle, "only lead to a reset"), (seen.is_padding, "hold only zeros"):
        notes += [f"{rows.sum():,} rows are left out, as they {what}."] * bool(rows.any())

    ends = flags.listed | flags.timed_out | seen.breaks | seen.is_last | idle
    ends |= flags.terminal & (not are_goals)
    if not idle.any():
        ends = _with_unmarked_cuts(seen, flags, ends, reading, meaning, notes) | flags.terminal
    time_outs = terminals.time_outs(seen, flags, ends, reading, meaning)
    if time_outs.any() and meaning != "timeouts":
        notes += [f"{time_outs.sum():,} of the ends that {flags.name} marks are time-outs."]

    terminated = flags.terminal & ~time_outs
    fates = np.full(len(ends), Fate.GOES_ON, np.uint8)
    fates[ends], fates[terminated] = Fate.CUT, Fate.TERMINATES
    doubtful = ends & ~(idle | np.roll(idle, -1) | seen.is_padding)
    fates[resets.unseen(seen, doubtful & terminated, ends)] = Fate.TERMINATES_UNSEEN
    lost = resets.unseen(seen, doubtful & ~terminated, ends)
    fates[lost | idle | seen.is_padding] = Fate.DROPPED
    if lost.any() and seen.has_next_obs:
        notes += [
            f"{lost.sum():,} rows where an episode was cut are left out, as their "
            "next_observations is the start of the next one."
        ]
    return closed(fates), notes


def _with_unmarked_cuts(
    seen: Evidence, flags: Flags, ends: np.ndarray, reading: Reading, meaning: str, notes: list[str]
) -> np.ndarray:
    if seen.has_next_obs and not seen.moves and (seen.breaks & ~flags.marked).any():
        raise InputError("next_observations equals observations in every row. Was an array reused?")
    if isinstance(reading.ends, int):
        return ends | resets.cuts_at(reading.ends, ends)
    if reading.ends or seen.reader.declares_ends:
        return ends
    resets.require_marks_in_place(seen, flags, ends)
    if seen.breaks.any():  # the next observations are real ones, so they show every cut
        return ends
    is_complete = bool(flags.lists) or meaning in ("timeouts", "dones")
    if is_complete or (flags.timed_out & seen.is_inner).any():
        resets.refuse_unknown_marks(seen, ends, are_all_known=bool(flags.terminals or flags.lists))
        return ends
    if limit := reading.time_limit:
        if (cuts := resets.cuts_at(limit, ends)).any():
            notes += [f"Nothing marks a time-out, so episodes are cut after {limit:,} rows."]
        ends = ends | cuts
    resets.refuse_unknown_marks(seen, ends, bool(flags.timeouts and flags.terminal.any()))
    resets.refuse_unmarked_jumps(seen, flags, ends)
    if not (limit or seen.has_next_obs or flags.timeouts):
        raise InputError(
            "with neither timeouts nor next_observations, nothing says where an episode was cut. "
            "Add either array, or set env.max_episode_steps to the time limit, or set "
            f"data.ends={flags.name} if that marks every end"
        )
    return ends
