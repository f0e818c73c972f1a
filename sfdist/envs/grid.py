"""A grid of four rooms with no reward, for goal tasks."""

import numpy as np
from scipy import sparse

from sfdist.tabular.env import FiniteMDPEnv
from sfdist.tabular.mdp import FiniteMDP

_SIDE = 13
_DOORS = [(2, 6), (3, 6), (9, 6), (10, 6), (6, 2), (6, 3), (6, 9), (6, 10)]
_MOVES = [(0, -1), (-1, 0), (0, 1), (1, 0), (0, 0)]  # left, up, right, down, stay
CELLS = [cell for cell in np.ndindex(_SIDE, _SIDE) if _SIDE // 2 not in cell or cell in _DOORS]


def four_rooms_grid() -> FiniteMDPEnv:
    """The walls of four-room. The observation is an index into CELLS, and any may be the first."""
    index = {cell: i for i, cell in enumerate(CELLS)}
    stay = sparse.eye_array(len(CELLS), format="csr")
    transitions = [
        stay[[index.get((row + down, column + right), i) for (row, column), i in index.items()]]
        for down, right in _MOVES
    ]
    return FiniteMDPEnv(FiniteMDP(transitions, np.zeros((len(_MOVES), len(CELLS))), gamma=0.95))
