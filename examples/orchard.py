"""A small stochastic environment, as a user would write one.

    cd examples && sfdist train env.id=orchard:Orchard-v0 total_steps=4e5

A picker crosses a slippery 7 x 7 orchard with two trees that ripen at random. The reward has four
components of very different sizes: apples, pears, mud and the bonus for leaving by the gate.
"""

import functools
import itertools

import gymnasium as gym
import numpy as np

SIDE = 7
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
TREES = [(0, 5), (5, 1)]
MUD = {(2, 2), (2, 3), (3, 3), (4, 5), (1, 4)}
HEDGE = {(3, 1), (3, 5), (1, 2), (5, 3)}
GATE = (6, 6)
SLIP, RIPEN = 0.15, 0.1
STATES = [
    (*cell, *ripe)
    for cell in itertools.product(range(SIDE), repeat=2)
    for ripe in itertools.product((0, 1), repeat=2)
    if cell not in HEDGE and cell != GATE
]


@functools.cache
def outcomes(state, action):
    """Every (probability, next state, reward, terminated) of one step."""
    found = []
    for move, (down, right) in enumerate(MOVES):
        p_move = SLIP / len(MOVES) + (1 - SLIP) * (move == action)
        cell = (state[0] + down, state[1] + right)
        if cell in HEDGE or not (0 <= cell[0] < SIDE and 0 <= cell[1] < SIDE):
            cell = state[:2]
        picked = [ripe and cell == tree for ripe, tree in zip(state[2:], TREES, strict=True)]
        reward = [1.0 * picked[0], 3.0 * picked[1], 0.05 * (cell in MUD), 5.0 * (cell == GATE)]
        p_ripe = [
            0 if took else ripe or RIPEN for ripe, took in zip(state[2:], picked, strict=True)
        ]
        for ripe in itertools.product((0, 1), repeat=2):
            chances = [p if is_ripe else 1 - p for p, is_ripe in zip(p_ripe, ripe, strict=True)]
            if probability := p_move * chances[0] * chances[1]:
                found.append((probability, (*cell, *ripe), reward, cell == GATE))
    return found


class Orchard(gym.Env):
    """`observation` picks the coding of the state: integers, floats or one index."""

    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, observation="integers"):
        self.observation = observation
        self.observation_space = {
            "integers": gym.spaces.MultiDiscrete([SIDE, SIDE, 2, 2]),
            "floats": gym.spaces.Box(0, 1, (4,)),
            "index": gym.spaces.Discrete(SIDE * SIDE * 4),
        }[observation]

    def observe(self, state):
        if self.observation == "floats":
            return np.float32(state) / np.float32([SIDE - 1, SIDE - 1, 1, 1])
        if self.observation == "index":
            return int(np.ravel_multi_index(state, (SIDE, SIDE, 2, 2)))
        return np.array(state)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = STATES[self.np_random.integers(len(STATES))]
        return self.observe(self.state), {}

    def step(self, action):
        luck = self.np_random.random()
        for outcome in outcomes(self.state, action):
            luck -= outcome[0]
            if luck < 0:
                break
        _, self.state, reward, terminated = outcome
        return self.observe(self.state), reward, terminated, False, {}


gym.register("Orchard-v0", entry_point=Orchard, max_episode_steps=100)
