"""From an agent of all tasks to one policy, on examples/grocer.py. Every score is exact."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np

import sfdist
from benchmarks import grocer_model, measured
from benchmarks.common import parser, quietly
from benchmarks.results import Table

GROCER = "env.id=grocer:Grocer-v0", "tasks.kind=simplex"
TASK = [1, 2, 4]
LIMITS = [-20, None], [-8, None], [None, -15], [None, -6], [-12, -12]  # of waste and deliveries
TASKS = np.random.default_rng(1).dirichlet(np.ones(3), 100)


def trained(asked, name, seed, *settings):
    """The folder of a run, which is made unless `--folder` has it."""
    if not (run_dir := asked.folder / f"{name}-{seed}").joinpath("cost.json").exists():
        measured.train(run_dir, "", f"seed={seed}", "collectors.count=0", *settings)
    return run_dir


def source(asked, seed):
    return trained(asked, "all", seed, *GROCER, "total_steps=150_000")


def one_task(asked):
    """The lowest score is among ten agents that were kept on the way."""
    headings = "Zero-shot", "Refined for 20,000 steps", "Lowest on the way", "20,000 from nothing"
    table = Table("refined", "Seed", *headings, seeds=asked.seeds)
    one = "tasks.kind=fixed", f"tasks.fixed={[TASK]}", "total_steps=20_000"
    for seed in asked.seeds:
        start, often = source(asked, seed), "checkpoint.agent_every_steps=2000"
        refined = trained(asked, "refined", seed, f"start_from={start}", *one, often, *asked.set)
        fresh = trained(asked, "fresh", seed, *GROCER, *one, f"evaluation.tasks={[TASK]}")
        kept = [sfdist.load(refined, step) for step in range(2000, 20_001, 2000)]
        agents = sfdist.load(start), sfdist.load(fresh), *kept
        before, alone, *way = (grocer_model.score(agent, [TASK]) for agent in agents)
        table.row(seed, *(f"{each:.1%}" for each in (before, way[-1], min(way), alone)))


def changed(asked):
    """Demand is a fifth higher."""
    headings = "The old agent", "After 50,000 steps", "Fresh, 50,000", "Fresh, 150,000"
    table = Table("changed", "Seed", *headings, seeds=asked.seeds)
    for seed in asked.seeds:
        start, busier, short = source(asked, seed), "env.kwargs.demand=1.2", "total_steps=50_000"
        runs = (
            start,
            trained(asked, "adapted", seed, f"start_from={start}", busier, short, *asked.set),
            trained(asked, "busier-short", seed, *GROCER, busier, short),
            trained(asked, "busier", seed, *GROCER, busier, "total_steps=150_000"),
        )
        scores = (grocer_model.score(sfdist.load(run), TASKS, demand=1.2) for run in runs)
        table.row(seed, *(f"{each:.1%}" for each in scores))


def search(asked):
    """Against the best of 2,000 weights, each of whose returns is exact."""
    headings = "Waste", "Deliveries", "Profit", "Of the best", "Worst miss, in std. errors"
    table = Table("search", "Seed", "Limits", *headings, "Episodes", seeds=asked.seeds)
    for seed in asked.seeds:
        agent = sfdist.load(run_dir := source(asked, seed))
        totals = functools.partial(grocer_model.totals, agent)
        every = np.array(list(map(totals, np.random.default_rng(2).dirichlet(np.ones(3), 2000))))
        for limits in LIMITS:
            words = "maximise=[1, 0, 0]", f"at_least={json.dumps([None, *limits])}", f"seed={seed}"
            found = quietly(sfdist.search, run_dir, *words)
            least = np.array([-np.inf if each is None else each for each in (None, *limits)])
            profit, *others = ours = totals(found["w"])
            share = profit / every[(every >= least).all(1), 0].max()
            miss = max(((least - ours) / found["stderr"]).max(), 0)
            cells = *(f"{each:.1f}" for each in (*others, profit)), f"{share:.1%}", f"{miss:.1f}"
            table.row(seed, json.dumps(limits), *cells, f"{found['episodes_played']:,}")


if __name__ == "__main__":
    words = parser(__doc__, one_task, changed, search)
    words.add_argument("--seeds", nargs="+", type=int, default=[4, 5, 6])
    words.add_argument("--folder", type=Path, help="keeps the runs")
    words.add_argument("--set", nargs="+", default=[], metavar="key=value", help="with start_from")
    asked = words.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        asked.folder = asked.folder or Path(temporary)
        for part in asked.parts:
            part(asked)
