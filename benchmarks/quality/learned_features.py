"""Learned features.

Each run is one process on one core, and is evaluated only at its end. Runs that the
folder already holds are not repeated.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

import sfdist
from benchmarks import envs, exact
from benchmarks.common import ROOT, parser, run
from benchmarks.results import Table, listed
from sfdist import tabular
from sfdist.envs.grid import FourRoomsGrid
from sfdist.training.saved_run import read_labelled

BLOCK_BUDGETS = (1000, 2000, 4000, 8000, 16000, 32000)


def train(name, *settings, cwd=ROOT):
    """The run's folder, its summary and its wall-clock seconds."""
    run_dir = FOLDER / name
    if not (run_dir / "seconds").exists():
        quiet = ("collectors.count=0", "evaluation.every_steps=1e9")
        _, seconds = run("train", run_dir, *settings, *quiet, cwd=cwd)
        (run_dir / "seconds").write_text(str(seconds))
    summary = json.loads((run_dir / "summary.json").read_text())
    return run_dir, summary, float((run_dir / "seconds").read_text())


def each_seed(function, *choices):
    """The results of each seed, for each combination of the choices."""
    with ThreadPoolExecutor(asked.at_once) as pool:
        groups = {c: [pool.submit(function, *c, s) for s in asked.seeds] for c in product(*choices)}
        for combination, futures in groups.items():
            yield combination, [future.result() for future in futures]


def percents(values):
    return listed(values, ".1%")


def inferred(summary):
    rows = exact.own_rows(summary)
    return [line["task"] for line in rows], [line["w"] for line in rows]


def rewards():
    def measure(env, kind, seed):
        settings = (f"features.kind={kind}", f"seed={seed}", "evaluation.episodes=1")
        if env == "four-room":
            _, summary, seconds = train(f"{env}-{kind}-{seed}", env, *settings, "total_steps=5e5")
            return summary["eval/score"], summary["eval/explained"], seconds
        settings += ("env.id=orchard:Orchard-v0", "total_steps=6e5")
        run_dir, summary, seconds = train(f"{env}-{kind}-{seed}", *settings, cwd=ROOT / "examples")
        agent, observations = sfdist.load(run_dir), exact.orchard_observations()
        score = exact.agent_score(agent, exact.orchard_mdp(0.95), observations, *inferred(summary))
        return score, summary["eval/explained"], seconds

    table = Table(
        "features-from-rewards",
        "Environment",
        "Kind",
        "Score of each seed",
        "Explained",
        "Slowest run",
        seeds=asked.seeds,
    )
    for names, results in each_seed(measure, ("four-room", "orchard"), ("reward", "model")):
        scores, explained, seconds = zip(*results, strict=True)
        table.row(*names, percents(scores), f"{np.mean(explained):.0%}", f"{max(seconds):.0f} s")


def goals():
    grid = FourRoomsGrid().mdp
    cells = np.eye(grid.num_states)
    mdp = tabular.FiniteMDP(grid.transitions, grid.expect_next(cells), grid.gamma)

    def planned(phi, run_dir):
        """The ceiling of these features: w inferred from the run's steps, then exact planning."""
        seen = read_labelled(run_dir, 5000).next_obs["leaf0"]
        fitted = phi @ np.linalg.lstsq(phi[seen], cells[seen])[0]
        return exact.score(mdp, cells, (tabular.optimal_policy(mdp, w) for w in fitted.T))

    def measure(kind, seed):
        settings = ("four-rooms-grid", f"features.kind={kind}", f"seed={seed}")
        run_dir, summary, seconds = train(f"grid-{kind}-{seed}", *settings, "evaluation.episodes=1")
        agent, observations = sfdist.load(run_dir), range(len(cells))
        by_goal = [agent.goal_task(cell) for cell in observations]
        scores = [
            exact.agent_score(agent, mdp, observations, cells, ws)
            for ws in (inferred(summary)[1], by_goal)
        ]
        phi = np.array([agent.features(cell, 4, cell) for cell in observations])
        return *scores, summary["eval/task/score"], planned(phi, run_dir), seconds

    table = Table(
        "features-for-goals",
        "Features",
        "Agent, w inferred",
        "Agent, `goal_task`",
        "With `task`",
        "Exact planning",
        "Slowest run",
        seeds=asked.seeds,
    )
    for (kind,), results in each_seed(measure, asked.kinds):
        *scores, seconds = zip(*results, strict=True)
        table.row(f"`{kind}`", *map(percents, scores), f"{max(seconds):.0f} s")
    eigenvectors = np.linalg.eigh(sum(grid.transitions).toarray())[1]
    baselines = {
        "Exact eigenvectors": lambda dim, seed: eigenvectors[:, -dim:],
        "Random": lambda dim, seed: np.random.default_rng(seed).normal(size=(len(cells), dim)),
    }
    for kind, (name, phi) in product(asked.kinds[:1], baselines.items()):
        dim = sfdist.load(FOLDER / f"grid-{kind}-{asked.seeds[0]}").dim
        scores = (planned(phi(dim, seed), FOLDER / f"grid-{kind}-{seed}") for seed in asked.seeds)
        table.row(f"{name}, as many as `{kind}` has ({dim})", "", "", "", percents(scores), "")


def blocks():
    observations = np.eye(envs.STATES, dtype=np.float32)

    def learn(name, mdp, steps, seed, *settings):
        env = ("env.id=benchmarks.envs:Blocks-v0", f"env.kwargs.mdp={mdp}", "gamma=0.9")
        settings += ("features.kind=model", f"total_steps={steps}", f"seed={seed}")
        run_dir, summary, _ = train(name, *env, *settings, "evaluation.episodes=1")
        agent = sfdist.load(run_dir)
        return run_dir, exact.agent_score(
            agent, envs.block_mdp(mdp), observations, *inferred(summary)
        )

    def steps_needed(name, seed, *settings):
        for steps in BLOCK_BUDGETS:
            _, score = learn(f"blocks-{name}-{seed}-{steps}", 100 + seed, steps, seed, *settings)
            if score >= 0.95:
                return f"{steps:,} ({score:.1%})"
        return f"over {steps:,}"

    def measure(seed):
        source, _ = learn(f"blocks-source-{seed}", seed, 50_000, seed)
        f = np.array(list(map(sfdist.load(source).state_features, observations)))
        distances = np.linalg.norm(f[:, None] - f, axis=2)
        together = envs.LABELS[:, None] == envs.LABELS
        frozen = (f"features.source={source}", "features.freeze_after_steps=0")
        return (
            f"{distances[together].max():.2f}",
            f"{distances[~together].min():.2f}",
            steps_needed("frozen", seed, *frozen),
            steps_needed("fresh", seed),
        )

    table = Table(
        "features-of-blocks",
        "Seed",
        "Farthest in a block",
        "Nearest across blocks",
        "Steps, frozen",
        "From nothing",
        seeds=asked.seeds,
    )
    for _, results in each_seed(measure):
        for seed, result in zip(asked.seeds, results, strict=True):
            table.row(seed, *result)


words = parser(__doc__, rewards, goals, blocks)
words.add_argument("--folder", type=Path, required=True, help="keeps the runs")
words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
words.add_argument("--kinds", nargs="+", default=["laplacian", "hilp"], help="for goals")
words.add_argument("--at-once", type=int, default=1, help="runs, each on a core")
asked = words.parse_args()
FOLDER = asked.folder.resolve()
for part in asked.parts:
    part()
