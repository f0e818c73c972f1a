"""Runs on data sets that are collected here, each in one process with one thread.

Each seed has data of its own. CPU time is for the training run alone.
"""

import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import torch
from scipy.stats import entropy

import sfdist
from benchmarks import exact, measured, ogbench_maze
from benchmarks.common import parser, sweep
from benchmarks.mazes import FAMILIES, Maze
from benchmarks.results import Table, listed
from sfdist.jobs.collect import collect
from sfdist.storage.run_folder import read_json

LABELS, GAMMA = 10_000, 0.98
ORCHARD = "env.id=orchard:Orchard-v0"


def trained(asked, seed, folder, *settings, data="data"):
    here = f"data.path={folder}/{data}", f"seed={seed}", "collectors.count=0", *asked.set
    return measured.train(Path(folder, "run"), "", *settings, *here)["cost"]["cpu_s"]


def quietly(command, *arguments):
    with redirect_stdout(None):
        return command(*arguments)


def evaluated(run_dir, *settings):
    return quietly(sfdist.evaluate, run_dir, *settings)


def family_scores(agent, maze, rewards):
    """For each family, the mean score of `trusted`, of `task` and of exact planning."""
    rng, found = np.random.default_rng(0), []
    phi = agent._model.summed(torch.tensor(agent.features(next_obs=maze.places))).numpy()
    for family in FAMILIES:
        scores = []
        for reward in [maze.reward(family, rng) for _ in range(rewards)]:
            cells = rng.integers(len(phi), size=LABELS)
            w = agent.fit_task(next_obs=maze.places[cells], reward=reward[cells]).w
            policies = [agent.act_batch(maze.places, w, each) for each in ("trusted", "task")]
            policies.append(maze.best_actions(phi @ w, GAMMA))
            scores.append([maze.score(actions, reward, GAMMA) for actions in policies])
        found.append("{:.1%} / {:.1%} / {:.1%}".format(*np.mean(scores, axis=0)))
    return found


def mazes(asked):
    for plan in asked.plans:
        maze(asked, plan)


def maze(asked, plan):
    headings = "Maze", "Features", "Seed", *map(str.capitalize, FAMILIES), "CPU s"
    table = Table(f"maze-{plan}", *headings, seeds=asked.seeds)
    for kind, seed in product(asked.kinds, asked.seeds):
        with tempfile.TemporaryDirectory() as folder:
            env = "env.id=benchmarks.mazes:GridMaze-v0", f"env.kwargs.plan={plan}"
            quietly(collect, None, [f"out={folder}/data", "steps=200_000", f"seed={seed}", *env])
            cpu_s = trained(asked, seed, folder, f"features.kind={kind}", f"gamma={GAMMA}")
            scores = family_scores(sfdist.load(f"{folder}/run"), Maze(plan), asked.rewards)
            table.row(plan.capitalize(), f"`{kind}`", seed, *scores, f"{cpu_s:.0f}")


def point_maze(asked):
    """200,000 steps of data, and then 20 episodes for each of the maze's five tasks."""
    headings = "Features", "Seed", "With `routes`", "In each task", "With `task`", "CPU s"
    table = Table("point-maze", *headings, seeds=asked.seeds)
    for kind, seed in product(asked.kinds, asked.seeds):
        with tempfile.TemporaryDirectory() as folder:
            ogbench_maze.write_data(f"{folder}/data.npz", episodes=200, seed=seed)
            settings = f"features.kind={kind}", f"gamma={GAMMA}", "gpi.candidates=routes"
            cpu_s = trained(asked, seed, folder, *settings, data="data.npz")
            found = evaluated(f"{folder}/run", "env.id=ogbench:pointmaze-medium-v0")
            each = listed((row["success_rate"] for row in exact.own_rows(found)), ".0%")
            routed, alone = (f"{found[f'eval/{c}/success_rate']:.0%}" for c in ("routes", "task"))
            table.row(f"`{kind}`", seed, routed, each, alone, f"{cpu_s:.0f}")


def frozen_lake(asked):
    """The slippery lake, from random steps. The policy for its reward is solved exactly."""
    headings = "Features", "Seed", "Score", "With `task`", "Predicted", "Return", "Optimum"
    table = Table("frozen-lake", *headings, seeds=asked.seeds)
    for kind, seed in product(asked.kinds, asked.seeds):
        with tempfile.TemporaryDirectory() as folder:
            env = "env.id=FrozenLake-v1"
            quietly(collect, None, [f"out={folder}/data", "steps=100_000", f"seed={seed}", env])
            trained(asked, seed, folder, f"features.kind={kind}")
            agent = sfdist.load(f"{folder}/run")
            w = agent.infer_task(reward=lambda obs, action, next_obs: next_obs == 15)
            ours, own, best = (lake_value(agent, w, each) for each in ("trusted", "task", None))
            values = (f"{each:.3f}" for each in (agent.predicted_returns(0, w) @ w, ours, best))
            table.row(f"`{kind}`", seed, f"{ours / best:.1%}", f"{own / best:.1%}", *values)


def lake_value(agent, w, candidates):
    """From the start, by the lake's own table. With no candidates, that of the best policy."""
    outcomes, values = gym.make("FrozenLake-v1").unwrapped.P, np.zeros(16)
    taken = agent.act_batch(range(16), w, candidates)
    for _ in range(500):
        q = np.zeros((16, 4))
        for state, action in np.ndindex(q.shape):
            for chance, after, reward, ends in outcomes[state][action]:
                q[state, action] += chance * (reward + agent.gamma * values[after] * (not ends))
        values = q[range(16), taken] if candidates else q.max(1)
    return values[0]


def exploration(asked):
    """100,000 steps of `sfdist collect`. In the mazes, episodes of 100 steps begin in a corner."""
    headings = "Explorer", "Seed", "Rooms: cells, exp(entropy)", "Corridors", "Flags"
    table = Table("exploration", *headings, seeds=asked.seeds)
    corner = "env.id=benchmarks.mazes:GridMaze-v0", "env.max_episode_steps=100"

    def episodes(*settings):
        with tempfile.TemporaryDirectory() as folder:
            quietly(collect, None, [f"out={folder}/data", "steps=100_000", *settings])
            return list(minari.MinariDataset(f"{folder}/data/data"))

    def spread(plan, *settings):
        own = episodes(*corner, f"env.kwargs={{plan: {plan}, moves: 4, start: 0}}", *settings)
        places = np.concatenate([each.observations[1:] for each in own])
        visits = np.unique(places, axis=0, return_counts=True)[1]
        return f"{len(visits)} of {len(Maze(plan).places)}, {np.exp(entropy(visits)):.0f}"

    for (name, explore), seed in product({"None": "epsilon", "`rnd`": "rnd"}.items(), asked.seeds):
        own = f"collectors.explore={explore}", f"seed={seed}"
        flags = sum(each.terminations[-1] for each in episodes("env.id=mo-mountaincar-v0", *own))
        table.row(name, seed, spread("rooms", *own), spread("corridors", *own), flags)


def kinds(asked):
    """The sweep that compares the kinds of features, on every goal of the grid."""
    table = Table("kinds", "Features", "`trusted`", "`task`", seeds=asked.seeds)
    with tempfile.TemporaryDirectory() as folder:
        quietly(collect, "four-rooms-grid", [f"out={folder}/data", "steps=200_000"])
        settings = f"data.path={folder}/data", f"seeds={asked.seeds}", "evaluation.every_steps=1e9"
        sweep("configs/sweeps/zero-shot.yaml", f"{folder}/sweep", *settings, *asked.set)
        found = defaultdict(list)
        for trial in sorted(Path(folder).glob("sweep/*/summary.json")):
            kind = sfdist.load_config(trial.with_name("config.yaml")).features.kind
            found[kind].append(read_json(trial))
    for kind, runs in found.items():
        scores, alone = ([run[f"eval/{c}/score"] for run in runs] for c in ("trusted", "task"))
        table.row(f"`{kind}`", listed(scores, ".1%"), listed(alone, ".1%"))


def orchard(asked):
    """Trained with no environment, and then solved exactly for 50 tasks."""
    table = Table("orchard-data", "Seed", "Score", "CPU s", seeds=asked.seeds)
    for seed in asked.seeds:
        with tempfile.TemporaryDirectory() as folder:
            quietly(collect, None, [f"out={folder}/data", "steps=100_000", f"seed={seed}", ORCHARD])
            cpu_s = trained(asked, seed, folder)
            score = exact.orchard_score(sfdist.load(f"{folder}/run"))
            table.row(seed, f"{score:.1%}", f"{cpu_s:.0f}")


def narrow(asked):
    """An agent plays one task, with a tenth of its actions at random."""
    headings = "Problem", "Seed", "Return", "The data's", "Its policy's, without noise"
    table = Table("narrow", *headings, seeds=asked.seeds)
    for name, preset, task, *settings in (
        ("Orchard", "", [1, 1, -1, 0], ORCHARD, "total_steps=100_000"),
        ("Regulator", "lqr", None, "total_steps=20_000"),
    ):
        with tempfile.TemporaryDirectory() as teacher:
            measured.train(teacher, preset, *settings, "collectors.count=0")
            config, agent = sfdist.load_config(f"{teacher}/config.yaml"), sfdist.load(teacher)
            task = np.array(task or np.ones(agent.dim), float).tolist()
            one = "tasks.kind=fixed", f"tasks.fixed=[{task}]"
            test = (
                f"env.id={config.env.id}",
                f"evaluation.tasks=[{task}]",
                "evaluation.episodes=500",
            )
            greedy = evaluated(teacher, *test)["eval/return"]
            for seed, support in product(asked.seeds, asked.supports):
                with tempfile.TemporaryDirectory() as folder:
                    words = f"out={folder}/data", "steps=10_000", f"seed={seed}", "epsilon=0.1"
                    quietly(collect, teacher, [*words, *one])
                    chosen = [] if support is None else [f"data.support={support}"]
                    own = f"gamma={config.gamma}", "total_updates=3000", *chosen
                    trained(asked, seed, folder, *own, *one)
                    ours = evaluated(f"{folder}/run", *test)["eval/return"]
                    data = data_return(f"{folder}/data", task, config.gamma)
                    found = (f"{each:.2f}" for each in (ours, data, greedy))
                    table.row(", ".join([name, *chosen]), seed, *found)


def data_return(folder, task, gamma):
    """The last episode is left out, as it was cut short."""
    rewards = [episode.rewards @ task for episode in minari.MinariDataset(f"{folder}/data")]
    return np.mean([each @ gamma ** np.arange(len(each)) for each in rewards[:-1]])


if __name__ == "__main__":
    words = parser(__doc__, mazes, kinds, point_maze, frozen_lake, exploration, orchard, narrow)
    words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    words.add_argument("--plans", nargs="+", default=["rooms", "corridors"])
    words.add_argument("--rewards", type=int, default=200, help="of each family")
    words.add_argument("--kinds", nargs="+", default=["fb", "random"])
    words.add_argument(
        "--supports", nargs="+", type=float, default=[None], help="the default if unset"
    )
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    for part in asked.parts:
        part(asked)
