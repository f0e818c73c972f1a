"""What is known beside the files, and what the account makes of each row."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np


@dataclass(frozen=True)
class Reading:
    ends: str | int | None = None  # as `data.ends`
    terminals: str = "auto"  # as `data.terminals`
    time_limit: int | None = None
    is_reward_free: bool = False
    # Whether the environment terminates after so many steps; None if its episodes do not say.
    terminates_after: Callable[[int], bool | None] = lambda steps: None


class Fate(IntEnum):
    DROPPED = 0
    GOES_ON = 1
    CUT = 2
    TERMINATES = 3
    TERMINATES_UNSEEN = 4  # its next observation is unknown, so its own stands in


def closed(fates: np.ndarray) -> np.ndarray:
    """An episode is cut before any row that is dropped."""
    fates[(fates == Fate.GOES_ON) & np.append(fates[1:] == Fate.DROPPED, True)] = Fate.CUT
    return fates
