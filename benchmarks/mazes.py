"""Mazes seen as (x, y), three families of reward, and the exact score of a policy on them."""

import gymnasium as gym
import numpy as np

PLANS = {
    "rooms": """
        .....#.....
        .....#.....
        ...........
        .....#.....
        .....#.....
        #.####.....
        .....###.##
        .....#.....
        .....#.....
        ...........
        .....#.....
    """,
    "corridors": """
        .....#.......
        .###.#.#####.
        .#...#.#...#.
        .#.###.#.#.#.
        .#.....#.#...
        .#######.####
        .......#.....
        ######.#####.
        .......#...#.
        .#######.#.#.
        .#.......#.#.
        .#.#######.#.
        .............
    """,
}
MOVES = (0, -1), (-1, 0), (0, 1), (1, 0), (0, 0)
FAMILIES = "goals", "smooth", "mixed"


class Maze(gym.Env):
    """It pays nothing, and any cell may be the first unless one is named."""

    def __init__(self, plan="rooms", moves=5, start=None):
        self._start = start
        cells = np.argwhere(np.array([list(line) for line in PLANS[plan].split()]) == ".")
        index = {tuple(cell): i for i, cell in enumerate(cells)}
        self.next = np.array(
            [[index.get(tuple(c + move), i) for move in MOVES[:moves]] for i, c in enumerate(cells)]
        )
        self.places = (cells / cells.max()).astype(np.float32)
        self.observation_space = gym.spaces.Box(0, 1, (2,))
        self.action_space = gym.spaces.Discrete(moves)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cell = (
            self.np_random.integers(len(self.places)) if self._start is None else self._start
        )
        return self.places[self._cell], {}

    def step(self, action):
        self._cell = self.next[self._cell, action]
        return self.places[self._cell], 0.0, False, False, {}

    def reward(self, family, rng):
        """For entering each cell. A mixed one has up to three goals and five penalties."""
        found, order = np.zeros(len(self.places)), rng.permutation(len(self.places))
        if family == "smooth":
            waves = self.places @ rng.normal(0, 4, (2, 4)) + rng.uniform(0, 2 * np.pi, 4)
            return np.cos(waves) @ rng.normal(size=4)
        found[order[0]] = 1
        if family == "mixed":
            found[order[1:3]], found[order[3:8]] = rng.uniform(0, 1, 2), -rng.uniform(0.5, 2, 5)
        return found

    def value(self, chances, reward, gamma):
        """The mean over the cells, for a policy's chances [cells, actions]."""
        moving = np.einsum("sa,sat->st", chances, np.eye(len(reward))[self.next])
        return np.linalg.solve(np.eye(len(reward)) - gamma * moving, moving @ reward).mean()

    def best_actions(self, reward, gamma):
        values = np.zeros(len(reward))
        for _ in range(int(20 / (1 - gamma))):
            values = (q := (reward + gamma * values)[self.next]).max(1)
        return q.argmax(1)

    def score(self, actions, reward, gamma):
        """The share of the way from a random policy to the best."""
        each = np.eye(self.action_space.n)
        ours, best, chance = (
            self.value(chances, reward, gamma)
            for chances in (
                each[actions],
                each[self.best_actions(reward, gamma)],
                np.full(self.next.shape, 1 / len(each)),
            )
        )
        return (ours - chance) / (best - chance)


gym.register("GridMaze-v0", Maze, max_episode_steps=200)
