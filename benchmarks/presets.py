"""python benchmarks/presets.py [PRESET ...] [key=value ...]

Three seeds of each preset, at the end of the run. The two that are timed in CPU seconds run in one
process, and the others on Ray.
"""

import sys
import tempfile

import exact
import gymnasium as gym
import measured
import numpy as np
from common import row, table

import sfdist
import sfdist.envs

IN_ONE_PROCESS = ("deep-sea-treasure", "fruit-tree")
PRESETS = ("four-room", *IN_ONE_PROCESS, "scavenger", "minecart")


def scavenged(agent, task, episodes=3000):
    """The preset's own 200 episodes leave an error of 0.11, and these one of 0.03."""
    envs = [gym.make("sfdist/Scavenger-v0") for _ in range(episodes)]
    observations, total = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)], 0
    for _ in range(envs[0].spec.max_episode_steps):
        actions = agent.act_batch(observations, task)
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations = [step[0] for step in steps]
        total += np.sum([step[1] for step in steps], axis=0) @ task
    return total / episodes


def outcome(summary, run_dir):
    if "eval/score" in summary:
        return f"{summary['eval/score']:.1%}"
    agent, tasks = sfdist.load(run_dir), [line["task"] for line in exact.own_rows(summary)]
    return ", ".join(f"{scavenged(agent, task):.2f}" for task in tasks)


settings = [word for word in sys.argv[1:] if "=" in word]
table("Preset", "Seed", "Score", "Steps", "Wall s", "CPU s", "Peak memory")
for preset in [word for word in sys.argv[1:] if "=" not in word] or PRESETS:
    local = ["collectors.count=0"] * (preset in IN_ONE_PROCESS)
    for seed in range(3):
        with tempfile.TemporaryDirectory() as run_dir:
            summary = measured.train(run_dir, preset, f"seed={seed}", *local, *settings)
            score = outcome(summary, run_dir)
        cost = summary["cost"]
        seconds = f"{cost['wall_s']:.0f}", f"{cost['cpu_s']:.1f}" if cost["cpu_s"] else ""
        memory = f"{cost['peak_bytes'] / 1e9:.1f} GB"
        row(preset, seed, score, f"{summary['env_steps']:,}", *seconds, memory)
