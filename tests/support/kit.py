"""One environment with every kind of action, mask and observation, and a user's own parts."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import sfdist

ACTIONS = {
    "discrete": spaces.Discrete(4, start=1),
    "joint": spaces.MultiDiscrete([3, 2], start=[1, -1]),
    "binary": spaces.MultiBinary(3),
    "factored": spaces.MultiDiscrete([9, 5, 7]),
    "box": spaces.Box(-1, 2, (2,)),
}


class Kit(gym.Env):
    """With `masked`, an illegal action raises. The mask is in the observation and in the info."""

    def __init__(self, actions="discrete", masked=False, side=4):
        self.action_space, self.masked = ACTIONS[actions], masked
        self.first = getattr(self.action_space, "start", 0)
        sizes = getattr(
            self.action_space, "nvec", {"discrete": [4], "binary": [2] * 3}.get(actions)
        )
        self.sizes = [1] if sizes is None else list(sizes)
        self.observation_space = spaces.Dict(
            picture=spaces.Box(0, 255, (side, side, 3), np.uint8),
            place=spaces.Box(-9, 9, (2,)),
            legal=spaces.MultiBinary(int(sum(self.sizes))),
            mission=spaces.Text(9),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.observe()

    def step(self, action):
        assert action in self.action_space
        values = np.ravel(action - self.first)
        if self.masked and not all(legal[v] for legal, v in zip(self.legal, values, strict=True)):
            raise ValueError(f"{action} is illegal")
        self.place = 0.5 * self.place + np.float32([values[0], -values[-1]]) / 9
        obs, info = self.observe()
        return obs, self.place.copy(), self.np_random.random() < 0.05, False, info

    def observe(self):
        draws = (self.np_random.random(size) for size in self.sizes)
        self.legal = tuple(draw >= min(0.6, draw.max()) for draw in draws)
        picture = self.np_random.integers(256, size=self.observation_space["picture"].shape)
        obs = {"picture": picture, "place": self.place, "legal": np.concatenate(self.legal)}
        return obs | {"mission": "go"}, {"legal": self.legal}


class Bilinear(sfdist.Psi):
    def __init__(self, spec, width=8):
        super().__init__(spec)
        outputs = spec.dim if spec.is_continuous else spec.num_actions * spec.dim
        self.state = torch.nn.Linear(spec.width + spec.num_actions * spec.is_continuous, width)
        self.mix = torch.nn.Bilinear(width, spec.z_dim + 1, outputs)

    def forward(self, state, z, *action):
        hidden = self.state(torch.cat([state, *action], dim=1)).tanh()
        psi = self.mix(hidden, torch.nn.functional.pad(z, (0, 1), value=1))
        return psi if action else psi.view(len(z), self.spec.num_actions, -1)


class Routed(Bilinear):
    """Few rows use its extra weight, so often only one learner has a gradient for it."""

    def __init__(self, spec):
        super().__init__(spec)
        self.rare = torch.nn.Parameter(torch.zeros(spec.dim))

    def forward(self, state, z):
        psi, is_rare = super().forward(state, z), z[:, 0] > 0.99
        return psi + is_rare[:, None, None] * self.rare if is_rare.any() else psi


class Trapped(Bilinear):
    """Gives NaN in the process whose id the file holds."""

    def __init__(self, spec, trap):
        super().__init__(spec)
        self.trap = Path(trap)

    def forward(self, state, z):
        is_caught = self.trap.exists() and self.trap.read_text() == str(os.getpid())
        return super().forward(state, z) * (torch.nan if is_caught else 1)


def play(agent, env, w, seed, steps=100):
    """The actions and the rewards of an episode, as a user would play it."""
    (obs, info), episode, played = env.reset(seed=seed), agent.episode(w), []
    for _ in range(steps):
        action = episode.act(obs, mask=info["legal"] if env.unwrapped.masked else None)
        obs, reward, terminated, truncated, info = env.step(action)
        played.append((action, reward))
        if terminated or truncated:
            break
    return played


gym.register("Kit-v0", Kit, max_episode_steps=12, disable_env_checker=True)
