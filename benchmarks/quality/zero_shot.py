"""Runs on data sets that are collected here, each in one process with one thread.

Each seed has data of its own. CPU time is for the training run alone.
"""

import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import minari
import numpy as np

import sfdist
from benchmarks import exact, measured, ogbench_maze
from benchmarks.common import parser, sweep
from benchmarks.mazes import FAMILIES, Maze
from benchmarks.results import Table, listed
from sfdist.agent.policy import unit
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
    """For each family, the agent's mean score and that of exact planning on the fitted reward."""
    rng, found = np.random.default_rng(0), []
    phi = np.array([agent.features(place, 0, place) for place in maze.places])
    for family in FAMILIES:
        scores = []
        for reward in [maze.reward(family, rng) for _ in range(rewards)]:
            cells = rng.integers(len(phi), size=LABELS)
            w = agent.fit_task(next_obs=maze.places[cells], reward=reward[cells]).w
            policies = agent.act_batch(maze.places, w), maze.best_actions(phi @ w, GAMMA)
            scores.append([maze.score(actions, reward, GAMMA) for actions in policies])
        found.append("{:.1%} ({:.1%})".format(*np.mean(scores, axis=0)))
    return found


def mazes(asked):
    for plan in asked.plans:
        maze(asked, plan)


def maze(asked, plan):
    headings = "Features", "Seed", *map(str.capitalize, FAMILIES), "CPU s"
    table = Table(f"maze-{plan}", *headings, seeds=asked.seeds)
    for kind, seed in product(asked.kinds, asked.seeds):
        with tempfile.TemporaryDirectory() as folder:
            env = "env.id=benchmarks.mazes:GridMaze-v0", f"env.kwargs.plan={plan}"
            quietly(collect, None, [f"out={folder}/data", "steps=200_000", f"seed={seed}", *env])
            cpu_s = trained(asked, seed, folder, f"features.kind={kind}", f"gamma={GAMMA}")
            scores = family_scores(sfdist.load(f"{folder}/run"), Maze(plan), asked.rewards)
            table.row(f"`{kind}`", seed, *scores, f"{cpu_s:.0f}")


def point_maze(asked):
    """200,000 steps of data, and then 20 episodes for each of the maze's five tasks."""
    table = Table("point-maze", "Seed", "Reached", "In each task", "CPU s", seeds=asked.seeds)
    for seed in asked.seeds:
        with tempfile.TemporaryDirectory() as folder:
            ogbench_maze.write_data(f"{folder}/data.npz", episodes=200, seed=seed)
            settings = "features.kind=fb", f"gamma={GAMMA}", "total_updates=50_000"
            cpu_s = trained(asked, seed, folder, *settings, data="data.npz")
            shares = ogbench_maze.reached(sfdist.load(f"{folder}/run"), episodes=20)
            table.row(seed, f"{np.mean(shares):.0%}", listed(shares, ".0%"), f"{cpu_s:.0f}")


def kinds(asked):
    """The sweep that compares the kinds of features, on every goal of the grid."""
    table = Table("kinds", "Features", "With routes", "Without", seeds=asked.seeds)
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
            agent = sfdist.load(f"{folder}/run")
            tasks = unit(np.random.default_rng(0).standard_normal((50, agent.dim)))
            mdp, observations = exact.orchard_mdp(agent.gamma), exact.orchard_observations()
            score = exact.agent_score(agent, mdp, observations, tasks, tasks)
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
    words = parser(__doc__, mazes, kinds, point_maze, orchard, narrow)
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
