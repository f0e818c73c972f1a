"""Resets that the marks miss, across which a step would lead."""

import re

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.evidence import FEWEST, MOSTLY, SELDOM, Evidence, episodes, share
from sfdist.data.sets.ends.flags import Flags
from sfdist.data.sets.ends.marks import Role

_OF_EPISODES = "episode|traj|reset|restart|done|term|trunc|time_?out|boundar|env_?id"


def cuts_at(limit: int, ends: np.ndarray) -> np.ndarray:
    """In the episodes that are longer."""
    cuts, (stops, lengths) = np.zeros_like(ends), episodes(ends)
    for stop, length in zip(stops[lengths > limit], lengths[lengths > limit], strict=True):
        cuts[stop - length + limit : stop : limit] = True
    return cuts


def have_reset_rows(seen: Evidence, flags: Flags) -> bool:
    """Whether the row after each mark only resets, as in Gymnasium's vector environments.

    It starts at the episode's last observation, pays nothing, and leads to the next one's first.
    """
    marked = flags.marked & seen.is_inner
    if seen.breaks.any() or not seen.reward_size or marked.sum() < FEWEST:
        return False
    stretch = seen.stretch(seen.is_inner)
    marked = marked[stretch.rows]
    after, starts = (np.append([False] * shift, marked[:-shift]) for shift in (1, 2))
    if starts.sum() < FEWEST or (after & marked).any() or not stretch.is_unpaid[after].all():
        return False
    never_unpaid = share(stretch.is_unpaid, ~after) < SELDOM and not stretch.is_unpaid[0]
    jumps_late = share(stretch.jumps, marked) < SELDOM and share(stretch.jumps, after) > MOSTLY
    starts_late = stretch.from_first[starts].mean() < stretch.from_first[after].mean() / 2
    return bool(never_unpaid or jumps_late or starts_late)


def mark_final_observations(seen: Evidence, flags: Flags) -> bool:
    """RLDS's `is_last` does, on a row whose action was never taken and that pays nothing."""
    if seen.has_next_obs or not {"is_last", "is_terminal"} <= set(flags.names):
        return False
    stretch = seen.stretch(flags.listed)
    return bool(stretch.is_unpaid[flags.listed[stretch.rows]].all())


def require_marks_in_place(seen: Evidence, flags: Flags, ends: np.ndarray) -> None:
    stretch = seen.stretch(seen.is_inner)
    if not seen.has_next_obs and (count := stretch.interleaving()):
        raise InputError(
            f"each row goes on from the one {count} before, as if {count} environments took turns. "
            "Lay each one's rows end to end, or add next_observations. If the rows are in order, "
            f"set data.ends={flags.name}"
        )
    if (marked := (ends & flags.marked & seen.is_inner)[stretch.rows]).sum() < FEWEST:
        return
    resets, is_start = stretch.jumps | seen.breaks[stretch.rows], stretch.from_first == 0
    sides = [
        side
        for shift, side in ((-1, "before"), (1, "after"))
        if share(resets, marked) < SELDOM and share(resets, np.roll(marked, shift)) > MOSTLY
    ]
    is_late = is_start[marked].all() and share(is_start, np.roll(marked, 1)) < MOSTLY
    for side in sides + ["before"] * bool(is_late and marked.sum() >= FEWEST**2):
        raise InputError(
            f"the observations jump one row {side} each mark of {' or '.join(flags.names)}, "
            "and not at it. Mark each episode's last row. If the marks are right, set data.ends "
            "to the array that has them"
        )


def refuse_unknown_marks(seen: Evidence, ends: np.ndarray, are_all_known: bool) -> None:
    """Beside arrays that say it all, another is suspected only by its name."""
    for mark in (each for each in seen.marks if each.role is Role.UNKNOWN):
        as_ends, as_starts = (np.roll(mark.rows, shift) & seen.is_inner for shift in (0, -1))
        is_news = (as_ends & ~ends).any() and (as_starts & ~ends).any()
        if is_news and (not are_all_known or re.search(_OF_EPISODES, mark.name.lower())):
            raise InputError(
                f"{mark.name} could mark the ends of episodes, and would be passed over. If it "
                f"does, set data.ends={mark.name}. If not, set data.ends to the array that marks "
                "every end, or to the number of rows after which an episode was cut"
            )


def refuse_unmarked_jumps(seen: Evidence, flags: Flags, ends: np.ndarray) -> None:
    stretch = seen.stretch(seen.is_inner)
    stops, lengths = episodes(stretch.jumps | flags.terminal[stretch.rows])
    counts = np.bincount(lengths[~ends[stretch.rows][stops]], minlength=2)
    if (period := counts.argmax()) > 1 and counts[period] >= max(FEWEST, counts.sum() / 2):
        raise InputError(
            f"the observations jump after every {period:,} rows, where nothing ends an episode. "
            f"Set data.ends={period} if those are resets, or data.ends={flags.name} if they are not"
        )
    leaps = np.flatnonzero(stretch.leaps & ~ends[stretch.rows])
    if FEWEST <= len(leaps) <= len(stretch.leaps) / 20:
        raise InputError(
            f"the observations jump after row {leaps[0]} and {len(leaps) - 1:,} more, where "
            "nothing ends an episode. Add timeouts if those are resets, or else set "
            f"data.ends={flags.name}"
        )


def unseen(seen: Evidence, these: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Of these ends, the ones whose last observation the data does not hold.

    If next_observations is just obs[1:], the next episode's start stands in its place.
    """
    if not seen.has_next_obs:
        return these
    continuing, none = these & seen.is_inner & ~seen.breaks, np.zeros_like(these)
    if not (seen.moves and continuing.any()):
        return none
    stretch = seen.stretch(continuing)
    is_the_rule = share(continuing, these & seen.is_inner) > MOSTLY
    is_the_rule &= continuing.sum() >= FEWEST or not seen.breaks.any()
    is_no_chance = is_the_rule or stretch.is_continuous
    if not (is_no_chance and stretch.stand_out(continuing[stretch.rows], ~ends[stretch.rows])):
        return none
    # To drop only those that continue would favour some next observations.
    return these if is_the_rule else continuing
