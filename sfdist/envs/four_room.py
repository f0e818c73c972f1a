"""MO-Gymnasium's four-room as a finite MDP, and its exact optimum.

A state is a cell and the set of items collected, written as a bit mask.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import optimal_q

_MOVES = [(0, -1), (-1, 0), (0, 1), (1, 0)]  # left, up, right, down
_KINDS = ("1", "2", "3")


class FourRoomSolver:
    """For a maze with one start and one goal, where the start lies against a wall."""

    def __init__(self, maze: np.ndarray, gamma: float) -> None:
        self._gamma = gamma
        # Column by column, which is the order of the flags in an observation.
        self.cells = [(int(row), int(column)) for column, row in np.argwhere(maze.T != "X")]
        index = {cell: i for i, cell in enumerate(self.cells)}
        self._moves = np.array(
            [[index.get((r + dr, c + dc), i) for (r, c), i in index.items()] for dr, dc in _MOVES]
        )
        marks = np.array([maze[cell] for cell in self.cells])
        self._items = np.flatnonzero(np.isin(marks, _KINDS))
        (self._start,), (self._goal,) = np.flatnonzero(marks == "_"), np.flatnonzero(marks == "G")
        self._masks = np.arange(2 ** len(self._items))
        self._bit = np.zeros(len(marks), np.int64)
        self._bit[self._items] = 2 ** np.arange(len(self._items))
        self._pay = (marks[:, None] == np.array(_KINDS)).astype(np.float64)
        self._pay[self._goal] = 1
        self._pays = (self._bit[:, None] & ~self._masks) > 0  # [cell, mask]: on entering the cell
        self._pays[self._goal] = True

    def optimum(self, task: np.ndarray, time_limit: int) -> float:
        """The best discounted return from the start within the time limit."""
        mdp, steps, following = self._walks
        q = optimal_q(mdp, task)
        state, taken = int(mdp.start.argmax()), 0
        while not mdp.is_terminal[state]:
            action = q[:, state].argmax()
            state, taken = following[action, state], taken + steps[action, state]
        if taken > time_limit:
            mdp, q = self.mdp, optimal_q(self.mdp, task, horizon=time_limit)
        return float(mdp.start @ q.max(0))

    @cached_property
    def mdp(self) -> FiniteMDP:
        """Step by step. State `cell * masks + mask`, then one terminal state."""
        cell = self._moves[:, :, None]
        paid = self._pays[cell, self._masks] & (cell != np.arange(len(self.cells))[:, None])
        following = cell * len(self._masks) + (self._masks | self._bit[cell])
        following[self._moves == self._goal] = -1
        features = paid[..., None] * self._pay[cell]
        return self._build(following, np.ones(following.shape), features, int(self._start))

    @cached_property
    def _walks(self) -> tuple[FiniteMDP, np.ndarray, np.ndarray]:
        """The same problem with a twelfth of the states, solved in as many sweeps as items.

        An action is the shortest walk to a cell that pays, past no other that does, or to wait
        for ever. A walk of n steps goes on with chance gamma^(n - 1), which discounts it exactly.
        Returns the MDP, and each walk's steps and next state as [A, S].
        """
        sources = np.append(self._items, self._start)
        targets = np.append(self._items, self._goal)
        steps = np.zeros((len(targets) + 1, len(sources), len(self._masks)), np.int64)
        steps[:-1] = self._walk_lengths(sources)[targets] * self._pays[targets, None]
        discount = np.where(steps > 0, self._gamma ** np.maximum(steps - 1, 0), 0)
        following = np.full(steps.shape, -1)
        for place, item in enumerate(self._items):
            reached = place * len(self._masks) + (self._masks | self._bit[item])
            following[place] = np.where(steps[place] > 0, reached, -1)
        pay = np.vstack([self._pay[targets], np.zeros(len(_KINDS))])
        features = discount[..., None] * pay[:, None, None]
        mdp = self._build(following, discount, features, len(sources) - 1)
        return mdp, steps.reshape(len(steps), -1), following.reshape(len(steps), -1)

    def _walk_lengths(self, sources: np.ndarray) -> np.ndarray:
        """Breadth-first search for every mask at once: [cell, source, mask], 0 if out of reach."""
        frontier = np.zeros((len(self.cells), len(sources), len(self._masks)), bool)
        frontier[sources, np.arange(len(sources))] = True
        unseen, lengths = ~frontier, np.zeros(frontier.shape, np.int16)
        while frontier.any():
            lengths += unseen
            frontier = frontier[self._moves].any(0) & unseen  # every move can be undone
            unseen &= ~frontier
            frontier &= ~self._pays[:, None]
        return np.where(unseen, 0, lengths)

    def _build(
        self, following: np.ndarray, chance: np.ndarray, features: np.ndarray, start_place: int
    ) -> FiniteMDP:
        """From arrays [A, place, mask]. What does not go on, or goes to -1, ends the episode."""
        actions, end = len(following), following[0].size
        rows = np.tile(np.arange(end + 1), 2)
        transitions = []
        for action in range(actions):
            goes_on = np.append(chance[action], 1)
            columns = np.append(following[action], np.full(end + 2, end)) % (end + 1)
            matrix = sparse.csr_array((np.append(goes_on, 1 - goes_on), (rows, columns)))
            matrix.eliminate_zeros()
            transitions.append(matrix)
        features = np.pad(features.reshape(actions, end, -1), ((0, 0), (0, 1), (0, 0)))
        start = np.arange(end + 1) == start_place * len(self._masks)
        return FiniteMDP(transitions, features, self._gamma, start)
