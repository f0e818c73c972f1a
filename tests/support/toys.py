"""Environments and plug-ins as users write them, faults included."""

import copy
import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import sfdist


class Fork(gym.Env):
    """A corridor of five cells, entered in the middle. Each end pays its own component."""

    observation_space = spaces.Discrete(5, start=-2)
    action_space = spaces.Discrete(2, start=7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.cell += {7: -1, 8: 1}[action]
        return self.cell, [self.cell == -2, self.cell == 2], abs(self.cell) == 2, False, {}

    def pareto_front(self, gamma):
        return [[gamma, 0], [0, gamma]]


class DrawnFork(Fork):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.where(np.arange(-2, 3)[None, :, None] == self.cell, 0, [255] * 3)


class Counter(gym.Env):
    """Shows (episode's seed, step) in one array that it reuses, and ends at random."""

    observation_space = spaces.Box(0, 2**31, (2,), np.int64)
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.shown = np.zeros(2, np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[:] = seed, 0
        return self.shown, {}

    def step(self, action):
        self.shown[1] += 1
        return self.shown, [self.shown[1], action], self.np_random.random() < 0.2, False, {}


class OneState(gym.Env):
    """Pays the same at every step, and ends each episode after one, in the way asked for."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def __init__(self, terminated=False, truncated=False, pay=(1.0, -1.0)):
        self.result = (0, list(pay), terminated, truncated, {})

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return self.result


class Nested(gym.Env):
    """Every kind of space at once, random episodes, and noise from the global generator."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, global_noise=0.0):
        self.global_noise = global_noise
        self.observation_space = spaces.Dict(
            grid=spaces.Box(0, 3, (5, 6), np.uint8),
            rest=spaces.Tuple(
                [
                    spaces.Box(-np.inf, np.inf, (2,), np.float64),
                    spaces.MultiDiscrete([3, 4], start=[1, -2]),
                    spaces.MultiBinary(2),
                    spaces.Discrete(4, start=10),
                ]
            ),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert action in (-1, 0, 1)
        noise = self.global_noise * np.random.random()
        reward = np.array([action * self.obs["rest"][0][0], action == 0]) + noise
        self.obs = self.observation_space.sample()
        return self.obs, reward, self.np_random.random() < 0.15, False, {}


class Scalar(Fork):
    """Fork with a scalar reward and its components in the info."""

    def step(self, action):
        obs, parts, terminated, truncated, _ = super().step(action)
        return obs, float(sum(parts)), terminated, truncated, {"parts": parts}


class Wage(Fork):
    """Fork with a scalar reward of 40 at its right end."""

    def step(self, action):
        obs, parts, terminated, truncated, _ = super().step(action)
        return obs, 40.0 * parts[1], terminated, truncated, {}

    def pareto_front(self, gamma):
        return [[40 * gamma]]


class Dial(gym.Env):
    """One step. Each component charges for the squared distance from its own end, 10 or 14."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Box(9, 15, (1, 1), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert action in self.action_space
        return 1, -np.square(action[0, 0] - [10, 14]), True, False, {}


class NoisyDial(Dial):
    """Each component is off by a standard normal."""

    def step(self, action):
        obs, costs, *rest = super().step(action)
        return obs, costs + self.np_random.normal(size=2), *rest


class Faulty(gym.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault, after=5):
        self.fault, self.steps_left = fault, after

    def reset(self, *, seed=None, options=None):
        return [0.0], {}

    def step(self, action):
        self.steps_left -= 1
        fault = self.fault if self.steps_left < 0 else None
        if fault == "raise":
            raise RuntimeError("the gearbox jammed")
        if fault == "hang":
            time.sleep(3600)
        obs = {"nan observation": [np.nan], "shape": [0.0, 0.0]}.get(fault, [0.0])
        reward = {"nan reward": [np.nan, 0], "length": [1.0], "huge": [1e30, 0]}.get(fault, [1, 0])
        return obs, reward, False, False, {}


class Lottery(OneState):
    """Draws its pay once, from the global generator."""

    def __init__(self):
        super().__init__(pay=np.random.random(2))


class MirroredFork(Fork):
    """The same corridor, with the pay of its ends swapped."""

    def step(self, action):
        obs, parts, *rest = super().step(action)
        return obs, parts[::-1], *rest


class TrappedFork(Fork):
    """Hangs when it is stepped in the process whose id the file `trap` holds."""

    def __init__(self, trap):
        self.trap = Path(trap)

    def step(self, action):
        if self.trap.exists() and self.trap.read_text() == str(os.getpid()):
            time.sleep(3600)
        return super().step(action)


class Drifting(OneState):
    """Its observation is drawn from the global generator, so no seed repeats it."""

    observation_space = spaces.Box(0, 1, (1,), np.float64)

    def step(self, action):
        return np.random.random(1), *self.result[1:]


class Dice(OneState):
    """Pays from Python's global generator, which its reset does not seed, after two plain steps."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, [random.random() if self.steps > 2 else 0, 0], False, False, {}


class Wide(OneState):
    def __init__(self, actions=2, dim=2):
        super().__init__(pay=np.ones(int(dim)))
        self.action_space = spaces.Discrete(int(actions))


class Raffle(gym.Env):
    """One step. State 0 pays one time in ten, and the rarer state 1 always."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.random() < 0.1)
        return self.state, {}

    def step(self, action):
        return 0, float(self.state or self.np_random.random() < 0.1), True, False, {}


class Ring(gym.Env):
    """Twelve cells in a circle, with no reward. The actions are back, stay and on."""

    observation_space = spaces.Discrete(12)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(12))
        return self.cell, {}

    def step(self, action):
        self.cell = (self.cell + action - 1) % 12
        return self.cell, 0.0, False, False, {}


class TwoCourses(gym.Env):
    """Only the first component is on offer at the first step, and only the second at the last."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.course = 0
        return 0, {}

    def step(self, action):
        self.course += 1
        return 1, action * np.eye(2)[self.course - 1], self.course == 2, False, {}


class FaultyFeatures(sfdist.Features):
    def __init__(self, spec, fault):
        super().__init__(spec)
        self.fault, self.constant = fault, torch.nn.Parameter(torch.ones(spec.dim))

    def forward(self, obs, action, next_obs):
        return self.constant.expand(len(action), -1)

    def loss(self, batch):
        if self.fault == "raise":
            raise RuntimeError("the lens cracked")
        return self.constant.sum() * np.nan


class WithTarget(sfdist.Features):
    """Reads only the next state without saying so, and moves a target network by hand."""

    def __init__(self, spec):
        super().__init__(spec)
        self.encoder, self.head = spec.encoder(), spec.head(spec.dim)
        self.target = copy.deepcopy(self.encoder).requires_grad_(False)

    def train(self, mode=True):
        super().train(mode)
        self.target.eval()
        return self

    def forward(self, obs, action, next_obs):
        return self.head(self.encoder(next_obs))

    def loss(self, batch):
        with torch.no_grad():
            for slow, online in zip(
                self.target.parameters(), self.encoder.parameters(), strict=True
            ):
                slow.lerp_(online, 0.1)
        return (self.encoder(batch.obs) - self.target(batch.next_obs)).square().mean()


def left_end(obs, action, next_obs):
    return 3 * (obs == -1 and action == 7 and next_obs == -2)


def at_cell_5(obs, action, next_obs):
    return next_obs == 5


def nothing(obs, action, next_obs):
    return 0


def pool(dim):
    """A task sampler that draws its tasks once, from the global generator."""
    tasks = np.random.random((5, dim))
    return lambda rng, count: rng.choice(tasks, count)


class Forgetful(torch.nn.Module):
    """An encoder with a random constant that its state_dict leaves out."""

    def __init__(self, space):
        super().__init__()
        self.frequencies = torch.randn(space.shape[0], 4)

    def forward(self, obs):
        return (obs @ self.frequencies).sin()


def movement(obs, action, next_obs, reward, info):
    return [next_obs - obs, action, reward]


def scaled(obs, action, next_obs, reward, info, times):
    return np.multiply(reward, times)


class Cone:
    """A task sampler: within `width` of the first axis."""

    def __init__(self, dim, width):
        self.dim, self.width = dim, width

    def __call__(self, rng, count):
        return np.eye(self.dim)[0] + rng.uniform(0, self.width, (count, self.dim))


class Lookup(torch.nn.Module):
    """An encoder for a Discrete space, with dropout and an integer buffer."""

    def __init__(self, space, size):
        super().__init__()
        self.start = int(space.start)
        self.layers = torch.nn.Sequential(
            torch.nn.Embedding(space.n, size), torch.nn.BatchNorm1d(size), torch.nn.Dropout(0.05)
        )

    def forward(self, obs):
        return self.layers(obs - self.start)


class Affine(gym.RewardWrapper):
    def __init__(self, env, plus=0, times=1, label: str = ""):
        super().__init__(env)
        self.plus, self.times = plus, times

    def reward(self, reward):
        return np.multiply(reward, self.times) + self.plus


def endless_for(steps=10):
    return gym.wrappers.TimeLimit(OneState(), steps)


for kind in (
    *(Fork, Counter, OneState, Nested, Scalar, Wage, Dial, NoisyDial, Faulty, Lottery),
    *(MirroredFork, TrappedFork, DrawnFork, Drifting, Dice, Wide, Raffle, Ring, TwoCourses),
):
    gym.register(f"{kind.__name__}-v0", entry_point=kind, max_episode_steps=12)
gym.register("Endless-v0", entry_point=OneState)
gym.register(
    "DoubledFork-v0",
    entry_point=lambda: gym.wrappers.TransformReward(Fork(), lambda reward: np.multiply(reward, 2)),
)


def reward_for_standing_still(obs, action, next_obs, reward, info):
    return float(np.allclose(obs, next_obs, atol=0.3))


def reward_for_cell_5(obs, action, next_obs, reward, info):
    return float(next_obs == 5)
