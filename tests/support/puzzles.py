"""Small problems for memory, masks and joint actions, whose best returns are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sfdist import tabular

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


class Screen(gym.Env):
    """Frames of Atari's usual size, which show nothing."""

    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((84, 84), np.uint8), {}

    def step(self, action):
        return np.zeros((84, 84), np.uint8), np.eye(2)[action], False, False, {}


class PositionOnly(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        space = env.observation_space
        self.observation_space = spaces.Box(space.low[:1], space.high[:1])

    def observation(self, observation):
        return observation[:1]


class Lottery(gym.Env):
    """Each combination of values has rewards and a next state of its own, drawn from `draw`.

    So the dimensions interact as much as they can. An illegal action raises.
    """

    def __init__(self, sizes=(3, 3, 2), states=12, legal_share=1.0, draw=0):
        rng, actions = np.random.default_rng(draw), int(np.prod(sizes))
        self.observation_space = spaces.Discrete(states)
        self.action_space = spaces.MultiDiscrete(sizes) if sizes[1:] else spaces.Discrete(*sizes)
        self.sizes, self.rewards = sizes, rng.uniform(-1, 1, (actions, states, 3))
        self.following = rng.integers(states, size=(actions, states))
        chance = rng.random((actions, states))
        self.legal = chance <= np.maximum(legal_share, chance.min(0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.observation_space.n))
        return self.state, {"legal": self.legal[:, self.state]}

    def step(self, action):
        place = np.ravel_multi_index(tuple(np.atleast_1d(action)), self.sizes), self.state
        if not self.legal[place]:
            raise ValueError(f"action {action} is illegal in state {self.state}")
        self.state = int(self.following[place])
        return self.state, self.rewards[place], False, False, {"legal": self.legal[:, self.state]}

    def values(self, agent, w):
        """The agent's exact value for w and the best, over all starts."""
        states = np.arange(self.observation_space.n)
        taken = agent.act_batch(states, w, mask=self.legal.T).reshape(len(states), -1)
        policy = np.ravel_multi_index(tuple(taken.T), self.sizes)
        rewards = np.where(self.legal, self.rewards @ w, -1e6)
        mdp = tabular.FiniteMDP(np.eye(len(states))[self.following], rewards, agent.gamma)
        return tabular.state_values(mdp, policy).mean(), tabular.optimal_q(mdp).max(0).mean()


class Dials(gym.Env):
    """Each dial's setting pays by itself, and the first one also picks the next state."""

    def __init__(self, sizes=(10,) * 6, states=5, draw=0):
        rng = np.random.default_rng(draw)
        self.observation_space = spaces.Discrete(states)
        self.action_space = spaces.MultiDiscrete(sizes)
        self.rewards = rng.uniform(-1, 1, (len(sizes), max(sizes), states, 3))
        self.following = rng.integers(states, size=(sizes[0], states))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.observation_space.n))
        return self.state, {}

    def step(self, action):
        reward = self.rewards[np.arange(len(action)), action, self.state].sum(0)
        self.state = int(self.following[action[0], self.state])
        return self.state, reward, False, False, {}

    def values(self, agent, w):
        states, (first, *others) = np.arange(self.observation_space.n), self.rewards @ w
        taken, moves = agent.act_batch(states, w).T, np.eye(len(states))[self.following]
        earned = sum(each[a, states] for each, a in zip(others, taken[1:], strict=True))
        ours, best = (
            tabular.FiniteMDP(moves, first + rest, agent.gamma)
            for rest in (earned, np.max(others, 1).sum(0))
        )
        return tabular.state_values(ours, taken[0]).mean(), tabular.optimal_q(best).max(0).mean()


for kind, limit in ((TMaze, 100), (Lottery, 30), (Dials, 30), (Screen, 100)):
    gym.register(f"Puzzle{kind.__name__}-v0", kind, max_episode_steps=limit)
