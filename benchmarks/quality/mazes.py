"""Zero-shot RL from 200,000 random steps of a maze, in one process with one thread.

Each seed has data of its own. CPU time is for the training run alone.
"""

import tempfile
from itertools import product

import numpy as np
import torch

import sfdist
from benchmarks import measured
from benchmarks.common import parser, quietly
from benchmarks.mazes import FAMILIES, Maze
from benchmarks.results import Table
from sfdist.jobs.collect import collect

LABELS, GAMMA = 10_000, 0.98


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


def measure(asked, plan):
    headings = "Maze", "Features", "Seed", *map(str.capitalize, FAMILIES), "CPU s"
    table = Table(f"maze-{plan}", *headings, seeds=asked.seeds)
    for kind, seed in product(asked.kinds, asked.seeds):
        with tempfile.TemporaryDirectory() as folder:
            env = "env.id=benchmarks.mazes:GridMaze-v0", f"env.kwargs.plan={plan}"
            data = f"out={folder}/data", f"steps={asked.steps}", f"seed={seed}"
            quietly(collect, None, [*data, *env])
            own = f"data.path={folder}/data", f"features.kind={kind}", f"gamma={GAMMA}"
            own += f"seed={seed}", "collectors.count=0", *asked.set
            cpu_s = measured.train(f"{folder}/run", "", *own)["cost"]["cpu_s"]
            scores = family_scores(sfdist.load(f"{folder}/run"), Maze(plan), asked.rewards)
            table.row(plan.capitalize(), f"`{kind}`", seed, *scores, f"{cpu_s:.0f}")


if __name__ == "__main__":
    words = parser(__doc__)
    words.add_argument("plans", nargs="+", choices=["rooms", "corridors"])
    words.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    words.add_argument("--kinds", nargs="+", default=["fb"])
    words.add_argument("--steps", type=int, default=200_000)
    words.add_argument("--rewards", type=int, default=100, help="of each family")
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    for plan in asked.plans:
        measure(asked, plan)
