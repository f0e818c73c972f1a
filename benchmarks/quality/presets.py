"""What the presets score. Each run is one process with one thread."""

import tempfile

import gymnasium as gym
import numpy as np

import sfdist
import sfdist.envs
from benchmarks import exact, measured
from benchmarks.common import parser
from benchmarks.results import Table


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
    return f"{min(scavenged(agent, task) for task in tasks):.2f}"


def measure(preset, seeds, settings):
    headings = "Preset", "Steps", "Score of each seed", "Slowest run", "Peak memory"
    table, scores, costs = Table(f"preset-{preset}", *headings, seeds=seeds), [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as run_dir:
            own = f"seed={seed}", "collectors.count=0", *settings
            summary = measured.train(run_dir, preset, *own)
            scores.append(outcome(summary, run_dir))
        costs.append(summary["cost"])
    table.row(
        f"`{preset}`",
        f"{summary['env_steps']:,}",
        ", ".join(scores),
        f"{max(cost['cpu_s'] for cost in costs):.0f} CPU s",
        f"{max(cost['peak_bytes'] for cost in costs) / 1e9:.1f} GB",
    )


if __name__ == "__main__":
    words = parser(__doc__)
    words.add_argument("presets", nargs="+")
    words.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    for preset in asked.presets:
        measure(preset, asked.seeds, asked.set)
