"""Lehnert and Littman's experiments."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import parser, run
from benchmarks.results import Table
from sfdist import tabular
from sfdist.tabular.sources import random_partition

POLICIES = ("optimal", "uniform", "half_greedy")
SCHEDULES = ("default", "paper")


def learn(*settings):
    run_dir = Path(tempfile.mkdtemp())
    return run("model-features", run_dir, *settings)[0], run_dir


def seeds_with_a_reward(count):
    mdps = ((seed, tabular.load_mdp("random", seed=seed)) for seed in range(10 * count))
    return [seed for seed, mdp in mdps if mdp.features.any()][:count]


def column_world():
    table = Table(
        "column-world", "Schedule", "Columns found", "Optimal", "Uniform", "0.5-greedy", "Bound"
    )
    for schedule in SCHEDULES:
        summary, run_dir = learn(f"schedule={schedule}", "dim=3", "transfer.count=0")
        figures = *(summary["value_errors"][name] for name in POLICIES), summary["bound"]
        found = summary["partition"] == 30 * [0, 1, 2]
        table.row(schedule, found, *(f"{figure:.1e}" for figure in figures))
    last = json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[-2])
    errors = (f"{last[f'value_error/{name}']:.1e}" for name in POLICIES)
    table.row("paper, before its last step", "", *errors, f"norm {last['transition_norm']:.3f}")


def random():
    """Five seeds, then Figure 4 from the features of the seed with the median bound."""
    table = Table(
        "block-mdps",
        "Schedule",
        "Exact partitions",
        "Median bound",
        "Range of bounds",
        "Median seed",
        seeds=seeds_with_a_reward(5),
    )
    median_seeds = {}
    for schedule in SCHEDULES:
        settings = ("mdp=random", "dim=5", f"schedule={schedule}", "transfer.count=0")
        runs = {seed: learn(*settings, f"seed={seed}")[0] for seed in seeds_with_a_reward(5)}
        bounds, seeds = zip(*sorted((s["bound"], seed) for seed, s in runs.items()), strict=True)
        exact = sum(summary["partition_is_exact"] for summary in runs.values())
        table.row(
            schedule,
            f"{exact} of 5",
            f"{bounds[2]:.1e}",
            f"{bounds[0]:.1e} to {bounds[4]:.1e}",
            seeds[2],
        )
        median_seeds[schedule] = seeds[2]

    table = Table(
        "block-transfer",
        "Schedule, refit",
        "Partition",
        "Under 2",
        "Median",
        "Largest",
        seeds=median_seeds.values(),
    )
    for schedule, method in zip(SCHEDULES, ("least-squares", "gradient"), strict=True):
        settings = (f"schedule={schedule}", f"transfer.method={method}")
        summary, _ = learn("mdp=random", "dim=5", f"seed={median_seeds[schedule]}", *settings)
        for change in ("same", "moved"):
            trials = [trial for trial in summary["transfer"] if trial["partition"] == change]
            errors = [np.inf if t[name] is None else t[name] for t in trials for name in POLICIES]
            under = f"{sum(error < 2 for error in errors)} of {len(errors)}"
            spread = f"{statistics.median(errors):.2g}", f"{max(errors):.2g}"
            table.row(f"{schedule}, {method}", change, under, *spread)


def timed(mdp, dim, schedule, labels):
    """Whether the result is exact, the seconds to it, and those to the first exact partition."""
    started, stages = time.perf_counter(), []
    model = tabular.learn_model_features(
        mdp, dim, schedule, watch=lambda _, stage: stages.append((time.perf_counter(), stage))
    )
    seconds = time.perf_counter() - started
    exact = (at for at, stage in stages if (tabular.partition_of(stage) == labels).all())
    return (tabular.partition_of(model) == labels).all(), seconds, next(exact, np.inf) - started


def recovery():
    rng, results = np.random.default_rng(2718), []
    sizes = [(30, 10), (500, 3), (500, 10)]
    sizes += zip(rng.integers(30, 501, 17), rng.integers(3, 11, 17), strict=True)
    for states, blocks in sizes:
        labels = random_partition(states, blocks, rng)
        while not (mdp := tabular.random_block_mdp(labels, 4, rng)).features.any():
            pass
        results.append(timed(mdp, blocks, "default", tabular.bisimulation(mdp)))
    exact, seconds, _ = zip(*results, strict=True)
    table = Table("block-recovery", "Exact partitions", "The slowest", seeds=[2718])
    table.row(f"{sum(exact)} of {len(exact)}", f"{max(seconds):.2f} s")

    table = Table(
        "block-times",
        "Seed",
        "Default, whole",
        "Paper, to its first exact partition",
        "Paper, whole",
        seeds=seeds_with_a_reward(3),
    )
    for seed in seeds_with_a_reward(3):
        mdp = tabular.load_mdp("random", seed=seed)
        ours, paper = (timed(mdp, 5, name, tabular.bisimulation(mdp)) for name in SCHEDULES)
        table.row(seed, *(f"{seconds:.3g} s" for seconds in (ours[1], paper[2], paper[1])))


for part in parser(__doc__, column_world, random, recovery).parse_args().parts:
    part()
