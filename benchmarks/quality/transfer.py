"""How far policies carry from the training tasks, and whether a run's own advice is enough.

candidates  the default candidates against the better of `task` and `training`
z-tasks     agents that play only the axes, and learn the policies of the whole sphere
scalar      two ordinary environments, with `features.kind=reward`
advice      two environments that the defaults do not suit, with the keys that their runs print
"""

import contextlib
import io
import itertools
import multiprocessing
import re
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor

import mo_gymnasium
import numpy as np
import psutil

import sfdist
from benchmarks import exact
from benchmarks.common import parser
from benchmarks.results import Table, listed

ENVS = {
    "four-room": ("four-room", "evaluation.episodes=1"),
    "scavenger": ("scavenger", "evaluation.episodes=8"),
    "orchard": (None, "env.id=orchard:Orchard-v0", "evaluation.episodes=1"),  # scored exactly
}
DIMS = {"four-room": 3, "scavenger": 2, "orchard": 4}
CHOICES = ("trusted", "task", "training", "both")
TESTS = {"sphere": slice(0, 50), "simplex": slice(50, 75)}


def train(preset, *settings):
    """In one process, and evaluated only at the end. Returns the summary, the agent and the log."""
    warnings.filterwarnings("ignore", ".*outside the tasks")
    quiet = "collectors.count=0", "wandb.mode=disabled", "evaluation.every_steps=1e9"
    with tempfile.TemporaryDirectory() as run_dir, contextlib.redirect_stdout(io.StringIO()) as log:
        result = sfdist.train(sfdist.load_config(preset, *settings, *quiet, f"run_dir={run_dir}"))
        return result.summary, sfdist.load(run_dir), log.getvalue()


def returns_and_optima(env, summary, agent):
    """Each choice's return for each test task, and the optima, which are NaN if unknown."""
    rows = {c: [each for each in summary["tasks"] if each["candidates"] == c] for c in CHOICES}
    if env != "orchard":
        returns = {c: np.array([each["return"] for each in rows[c]]) for c in CHOICES}
        return returns, np.array([each["optimum"] for each in rows["task"]], float)
    tasks, observations = [each["task"] for each in rows["task"]], exact.orchard_observations()
    mdp, returns = exact.orchard_mdp(agent.gamma), {}
    for choice in CHOICES:
        policies = (agent.act_batch(observations, task, choice) for task in tasks)
        returns[choice] = exact.returns(mdp, tasks, policies)
    return returns, exact.optima(mdp, tasks)


def compare_candidates(env, kind, spread, seed, *changes):
    rng, dim = np.random.default_rng(0), DIMS[env]
    tasks = np.vstack([rng.standard_normal((50, dim)), rng.dirichlet(np.ones(dim), 25)])
    tasks /= np.linalg.norm(tasks, axis=1, keepdims=True)
    settings = f"tasks.kind={kind}", f"learner.z_spread={spread}", f"seed={seed}"
    settings += "total_steps=1.5e5", f"evaluation.tasks={tasks.tolist()}"
    returns, optima = returns_and_optima(env, *train(*ENVS[env], *settings, *changes)[:2])
    shares = []
    for part in TESTS.values():
        earned = np.array([returns[choice][part].sum() for choice in CHOICES])
        shares.append(earned / (earned.max() if np.isnan(optima).any() else optima[part].sum()))
    return shares


def candidates(pool, asked):
    table = Table(
        "candidates",
        "Environment",
        "Tasks",
        "Spread",
        "Tests",
        *CHOICES,
        "Lead",
        "Lead of each seed",
        seeds=asked.seeds,
    )
    cells = list(itertools.product(asked.only or ENVS, ("fixed", "simplex", "sphere"), (0, 0.3)))
    for cell, seeds in zip(cells, each_seed(pool, asked, compare_candidates, cells), strict=True):
        for tests, shares in zip(TESTS, 100 * np.swapaxes(seeds, 0, 1), strict=True):
            mean, leads = shares.mean(0), shares[:, 0] - shares[:, 1:3].max(1)
            lead = f"{mean[0] - mean[1:3].max():+.1f}"
            table.row(*cell, tests, *(f"{m:.1f}%" for m in mean), lead, listed(leads, "+.1f"))


def axes_to_sphere(env, seed, *changes):
    settings = "total_steps=7e5", "tasks.kind=fixed", "learner.z_tasks=sphere", f"seed={seed}"
    returns, optima = returns_and_optima(env, *train(*ENVS[env], *settings, *changes)[:2])
    return returns["trusted"].sum() / optima.sum()


def z_tasks(pool, asked):
    table = Table("z-tasks", "Environment", "Score over the sphere", seeds=asked.seeds)
    cells = [(env,) for env in asked.only or ("four-room", "orchard")]
    for cell, seeds in zip(cells, each_seed(pool, asked, axes_to_sphere, cells), strict=True):
        table.row(*cell, listed(seeds, ".1%"))


def own_reward(settings, seed, *changes):
    many = "features.kind=reward", "evaluation.episodes=2000", f"seed={seed}"
    return train(None, *settings.split(), *many, *changes)[0]


def scalar(pool, asked):
    names = "undiscounted_return", "return", "return_stderr", "optimum"
    table = Table("scalar", "Settings", *names, seeds=asked.seeds)
    cells = [("env.id=Taxi-v3",), ("env.id=FrozenLake8x8-v1 gamma=0.99",)]
    for cell, seeds in zip(cells, each_seed(pool, asked, own_reward, cells), strict=True):
        table.row(
            *cell, *(listed([each[f"eval/{name}"] for each in seeds], ".3g") for name in names)
        )


def follow_advice(env_id, tasks, seed, *changes):
    """The first run is short, as a user would stop one that warns. The others are whole."""
    keys, start = {}, (None, f"env.id={env_id}", f"seed={seed}", "evaluation.num_tasks=5")
    log = train(*start, "total_steps=7e4", *changes)[2]
    while advised := dict(re.findall(r"[Ss]et ([a-z_.]+)=([\w.]*\w)", log)).items() - keys.items():
        keys |= advised
        _, agent, log = train(*start, *(f"{key}={value}" for key, value in keys.items()), *changes)
    return keys, [sums(env_id, agent, w) for w in tasks] if keys else []


def sums(env_id, agent, w, episodes=100):
    """The share of episodes that terminate, and the mean undiscounted sum of each cumulant."""
    env, ended, total = mo_gymnasium.make(env_id), 0, 0
    for seed in range(episodes):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            obs, cumulants, terminated, truncated, _ = env.step(agent.act(obs, w))
            total, done = np.add(total, cumulants), terminated or truncated
        ended += terminated
    return f"{w}: {ended / episodes:.0%} end, with {listed(total / episodes, '.3g')}"


def advice(pool, asked):
    table = Table("advice", "Environment", "Seed", "Keys", "Episodes", seeds=asked.seeds)
    cells = [
        ("mo-mountaincar-v0", [(1, 0, 0)]),
        ("breakable-bottles-v0", [(1, 1, 0), (0.01, 0.01, 1)]),
    ]
    cells = [cell for cell in cells if not asked.only or cell[0] in asked.only]
    for cell, seeds in zip(cells, each_seed(pool, asked, follow_advice, cells), strict=True):
        for seed, (keys, played) in zip(asked.seeds, seeds, strict=True):
            table.row(cell[0], seed, keys, "; ".join(played))


def each_seed(pool, asked, work, cells):
    runs = [[pool.submit(work, *cell, seed, *asked.set) for seed in asked.seeds] for cell in cells]
    return ([run.result() for run in seeds] for seeds in runs)


if __name__ == "__main__":
    words = parser(__doc__, candidates, z_tasks, scalar, advice)
    words.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    words.add_argument("--only", nargs="+", help="these environments; not for scalar")
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    words.add_argument("--processes", type=int, default=psutil.cpu_count())
    asked = words.parse_args()
    with ProcessPoolExecutor(asked.processes, multiprocessing.get_context("spawn")) as pool:
        for part in asked.parts:
            part(pool, asked)
