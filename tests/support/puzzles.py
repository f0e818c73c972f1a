"""A problem that cannot be solved with no memory."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

UP, FORWARD, DOWN, BACK = range(4)


class TMaze(gym.Env):
    """After Bakker (2002). The cumulants are the arm that the cue named, and the other one.

    Only the first observation shows the cue. A bump into a wall looks like a step along.
    """

    observation_space = spaces.Discrete(4)  # the two cues, the corridor and the junction
    action_space = spaces.Discrete(4)

    def __init__(self, length=20):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.place = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        if self.place > self.length and action in (UP, DOWN):
            return 3, np.eye(2)[int(action != (UP, DOWN)[self.cue])], True, False, {}
        moved = self.place + (action == FORWARD) - (action == BACK)
        self.place = min(max(moved, 0), self.length + 1)
        return 2 + (self.place > self.length), np.zeros(2), False, False, {}


gym.register("PuzzleTMaze-v0", TMaze, max_episode_steps=100)
