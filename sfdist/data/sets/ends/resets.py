"""Resets that the marks miss, across which a step would lead."""

import re

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.evidence import FEWEST, MOSTLY, SELDOM, Evidence, episodes, share
from sfdist.data.sets.ends.flags import Flags
from sfdist.data.sets.ends.marks import Role

_OF_EPISODES = "episode|traj|reset|restart|done|term|trunc|time_?out|boundar"


def cuts_at(limit: int, ends: np.ndarray) -> np.ndarray:
    """In the episodes that are longer."""
    cuts, (stops, lengths) = np.zeros_like(ends), episodes(ends)
    for stop, length in zip(stops[lengths > limit], lengths[lengths > limit], strict=True):
        cuts[stop - length + limit : stop : limit] = True
    return cuts


def require_marks_in_place(seen: Evidence, flags: Flags, ends: np.ndarray) -> None:
    if not (marked := ends & flags.marked & seen.is_inner).any():
        return
    stretch = seen.stretch(marked)
    resets, marked = stretch.jumps | seen.breaks[stretch.rows], marked[stretch.rows]
    if marked.sum() < FEWEST or share(resets, marked) >= SELDOM:
        return
    for shift, side in (-1, "before"), (1, "after"):
        if share(resets, np.roll(marked, shift)) > MOSTLY:
            raise InputError(
                f"the observations jump one row {side} each mark of {' or '.join(flags.names)}, "
                "and not at it. Mark each episode's last row, and drop any row that only resets. "
                "If the marks are right, set data.ends to the array that has them"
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


def refuse_regular_jumps(seen: Evidence, flags: Flags, ends: np.ndarray) -> None:
    stretch = seen.stretch(seen.is_inner)
    stops, lengths = episodes(stretch.jumps | flags.terminal[stretch.rows])
    counts = np.bincount(lengths[~ends[stretch.rows][stops]], minlength=2)
    if (period := counts.argmax()) > 1 and counts[period] >= max(FEWEST, counts.sum() / 2):
        raise InputError(
            f"the observations jump after every {period:,} rows, where nothing ends an episode. "
            f"Set data.ends={period} if those are resets, or data.ends={flags.name} if they are not"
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
