"""A grid of four rooms with no reward, for goal tasks."""

from typing import Any

import numpy as np
from scipy import sparse

from sfdist.tabular.env import FiniteMDPEnv
from sfdist.tabular.mdp import FiniteMDP

_SIDE = 13
_DOORS = [(2, 6), (3, 6), (9, 6), (10, 6), (6, 2), (6, 3), (6, 9), (6, 10)]
_MOVES = [(0, -1), (-1, 0), (0, 1), (1, 0), (0, 0)]  # left, up, right, down, stay
CELLS = [cell for cell in np.ndindex(_SIDE, _SIDE) if _SIDE // 2 not in cell or cell in _DOORS]


class FourRoomsGrid(FiniteMDPEnv):
    """The walls of four-room. The observation is an index into CELLS, and any may be the first."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        index = {cell: i for i, cell in enumerate(CELLS)}
        stay = sparse.eye_array(len(CELLS), format="csr")
        transitions = [
            stay[[index.get((row + down, column + right), i) for (row, column), i in index.items()]]
            for down, right in _MOVES
        ]
        super().__init__(FiniteMDP(transitions, np.zeros((len(_MOVES), len(CELLS))), gamma=0.95))
        self.render_mode = render_mode

    def render(self) -> Any:
        picture = np.full((_SIDE, _SIDE, 3), 60, np.uint8)
        picture[tuple(np.transpose(CELLS))] = 235
        picture[CELLS[self._state]] = 0, 114, 178
        return picture
