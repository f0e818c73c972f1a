"""Traces: replayed rows that follow one another, and so can share a `z` and pass returns back."""

import numpy as np

from sfdist.data.transitions import Transitions


def trace_starts(rows: Transitions, length: int) -> np.ndarray:
    """For each row, the index of the first row of its trace, which has at most `length` rows.

    A row goes on from the one before if it starts where that one ended. Two that fit by chance
    are as good a sample of the dynamics as two of one episode.
    """
    index = np.arange(len(rows))
    if length == 1:
        return index
    goes_on = (rows.obs[1:] == rows.next_obs[:-1]) & ~rows.terminated[:-1]
    first = np.maximum.accumulate(index * np.append(False, ~goes_on))
    return index - (index - first) % length
