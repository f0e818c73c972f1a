"""OGBench's medium point maze: exploratory data in its format."""

import gymnasium as gym
import numpy as np
import ogbench  # noqa: F401

STEPS, NOISE = 1000, 0.5


def make(seed):
    np.random.seed(seed)  # the maze draws its places from there
    env = gym.make("pointmaze-medium-v0").unwrapped
    env.action_space.seed(seed)
    env.reset(seed=seed)
    return env


def write_data(path, episodes, seed):
    """From a random cell, it keeps a random heading for ten steps at a time, with noise."""
    env, rng, rows = make(seed), np.random.default_rng(seed), []
    for cell in rng.choice(np.argwhere(env.maze_map == 0), episodes):
        obs, _ = env.reset(options={"task_info": {"init_ij": cell, "goal_ij": cell}})
        for step in range(STEPS + 1):
            if step % 10 == 0:
                angle = rng.uniform(0, 2 * np.pi)
            action = rng.normal([np.cos(angle), np.sin(angle)], NOISE).clip(-1, 1)
            rows.append((obs, action, step == STEPS))
            obs, *_ = env.step(action)
    columns = (np.array(each, np.float32) for each in zip(*rows, strict=True))
    np.savez(path, **dict(zip(("observations", "actions", "terminals"), columns, strict=True)))
