"""What whole runs score.

presets       each preset; all but four-room run in one process
orchard       the defaults on a user's stochastic environment, against its exact optimum and psi
trip          the worst of the Trip MDP's 51 test tasks, for the deep agent and for exact GPI
mo-gymnasium  a short run on each of its environments, to see that it trains or is refused
"""

import tempfile
from itertools import cycle

import gymnasium as gym
import numpy as np

import sfdist
import sfdist.envs
from benchmarks import exact, measured
from benchmarks.common import ROOT, parser, run
from benchmarks.results import Table
from sfdist import tabular

CHOICES = ("task", "training", "both", "trusted")
PRESETS = ("four-room", "deep-sea-treasure", "fruit-tree", "scavenger", "minecart")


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


def presets(asked):
    headings = "Preset", "Steps", "Score of each seed", "Slowest run", "Peak memory"
    for preset in asked.only or PRESETS:
        table, scores, costs = Table(f"preset-{preset}", *headings, seeds=asked.seeds), [], []
        local = ["collectors.count=0"] * (preset != "four-room")
        for seed in asked.seeds:
            with tempfile.TemporaryDirectory() as run_dir:
                summary = measured.train(run_dir, preset, f"seed={seed}", *local, *asked.set)
                scores.append(outcome(summary, run_dir))
            costs.append(summary["cost"])
        seconds = max(cost["cpu_s"] or cost["wall_s"] for cost in costs)
        table.row(
            f"`{preset}`",
            f"{summary['env_steps']:,}",
            ", ".join(scores),
            f"{seconds:.0f} {'CPU s' if local else 's on Ray'}",
            f"{max(cost['peak_bytes'] for cost in costs) / 1e9:.1f} GB",
        )


def psi_errors(agent, mdp, observations, tasks):
    """psi's summed error and summed size, for each component."""
    error = size = 0
    for task in tasks:
        psi = np.stack([agent.successor_features(obs, task) for obs in observations], axis=1)
        true = tabular.successor_features(mdp, np.append((psi @ task).argmax(0), 0))[:, :-1]
        error += np.abs(psi - true).sum((0, 1))
        size += np.abs(true).sum((0, 1))
    return error, size


def orchard(asked):
    table = Table(
        "orchard",
        "Observation",
        "Seed",
        "Score",
        "Error of ψ",
        "In its worst component",
        seeds=asked.seeds,
    )
    for seed, coding in zip(asked.seeds, cycle(("integers", "floats", "index"))):
        with tempfile.TemporaryDirectory() as run_dir:
            settings = (
                "env.id=orchard:Orchard-v0",
                f"env.kwargs.observation={coding}",
                f"seed={seed}",
            )
            summary, _ = run("train", run_dir, *settings, *asked.set, cwd=ROOT / "examples")
            agent = sfdist.load(run_dir)
        tasks = np.array([line["task"] for line in exact.own_rows(summary)])
        mdp, observations = exact.orchard_mdp(agent.gamma), exact.orchard_observations(coding)
        score = exact.agent_score(agent, mdp, observations, tasks, tasks)
        error, size = psi_errors(agent, mdp, observations, tasks)
        errors = f"{error.sum() / size.sum():.1%}", f"{(error / size).max():.1%}"
        table.row(coding, seed, f"{score:.1%}", *errors)


def worst(returns, optima):
    index = np.argmin(np.divide(returns, optima))
    return f"{returns[index]:.4f} ({returns[index] / optima[index]:.1%})"


def trip(asked):
    mdp, tasks = tabular.load_mdp("trip", gamma=1), sfdist.load_config("trip").evaluation.tasks
    optima = [tabular.optimal_q(mdp, w)[:, 0].max() for w in tasks]
    psis = [tabular.successor_features(mdp, tabular.optimal_policy(mdp, z)) for z in np.eye(2)]
    by_gpi = [tabular.state_values(mdp, tabular.gpi_policy(psis, w), w)[0] for w in tasks]

    table = Table(
        "trip", "Trained on", "Seed", *(f"`{c}`" for c in CHOICES), "Error of ψ", seeds=asked.seeds
    )
    table.row("The axes, with exact ψ", "", "", worst(by_gpi, optima), "", "", "")
    for kind in ("fixed", "simplex"):
        for seed in asked.seeds:
            with tempfile.TemporaryDirectory() as run_dir:
                settings = (f"tasks.kind={kind}", f"seed={seed}", "collectors.count=0")
                summary, _ = run("train", run_dir, "trip", *settings, *asked.set)
            returns = (
                [t["return"] for t in summary["tasks"] if t["candidates"] == c] for c in CHOICES
            )
            table.row(
                {"fixed": "The axes", "simplex": "The simplex"}[kind],
                seed,
                *(worst(each, optima) for each in returns),
                f"{summary['eval/psi_error']:.1%}",
            )


def mo_gymnasium(asked):
    import mo_gymnasium  # noqa: F401

    short = "total_steps=3000", "collectors.count=0", "replay.samples_per_insert=2"
    short += "tasks.kind=simplex", "evaluation.num_tasks=2", "evaluation.episodes=1"
    registered = [n for n, spec in gym.registry.items() if "mo_gymnasium" in str(spec.entry_point)]
    table = Table("mo-gymnasium", "Environment", "Outcome")
    for name in asked.only or registered:
        with tempfile.TemporaryDirectory() as run_dir:
            try:
                summary, seconds = run("train", run_dir, f"env.id={name}", *short, *asked.set)
                table.row(name, f"{summary['env_steps']} steps in {seconds:.0f} s")
            except RuntimeError as error:
                table.row(name, str(error)[:110])


if __name__ == "__main__":
    words = parser(__doc__, presets, orchard, trip, mo_gymnasium)
    words.add_argument("--only", nargs="+", help="these presets or environments")
    words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    for part in asked.parts:
        part(asked)
