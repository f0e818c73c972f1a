"""Continuous actions, each run in one process with one thread. CPU time includes evaluation."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import measured
from benchmarks.common import parser
from benchmarks.results import Table

COSTS = {"score": ".2%", "psi_error": ".1%", "worst_psi_error": ".1%"}


def random_regulator(seed):
    """The arguments of a system of its own size, whose slowest mode barely decays."""
    rng = np.random.default_rng(seed)
    n, m, d = rng.integers(3, 7), rng.integers(1, 4), rng.integers(2, 5)
    a = np.eye(n) + 0.15 * rng.standard_normal((n, n))
    readings = rng.standard_normal((d, 2, n)) * 10 ** rng.uniform(-0.5, 0.5, (d, 1, 1))
    costs = readings.mT @ readings / n
    sizes = np.trace(costs, axis1=1, axis2=2) * rng.uniform(0.05, 0.3, d)
    matrices = {
        "transition": 0.98 * a / np.abs(np.linalg.eigvals(a)).max(),
        "control": 0.2 * rng.standard_normal((n, m)),
        "state_costs": costs,
        "action_costs": sizes[:, None, None] * np.eye(m),
    }
    return {name: each.round(4).tolist() for name, each in matrices.items()} | {"bound": 5}


def regulator_settings(seed):
    env = "env.id=sfdist/LinearQuadratic-v0", f"env.kwargs={json.dumps(random_regulator(seed))}"
    return *env, "gamma=0.9", "tasks.kind=simplex", "total_steps=100_000"


def train(asked, preset, *settings):
    with tempfile.TemporaryDirectory() as folder:
        return measured.train(folder, preset, *settings, "collectors.count=0", *asked.set)


def report(asked, preset, styles, compared="return", settings=lambda seed: ()):
    """The last column is what the default GPI gains over the actor alone, as a share."""
    headings = "Seed", *(f"`eval/{name}`" for name in styles), "CPU s", "GPI's gain"
    table = Table(preset or "regulators", *headings, seeds=asked.seeds)
    with ThreadPoolExecutor(asked.at_once) as pool:
        runs = pool.map(lambda s: train(asked, preset, f"seed={s}", *settings(s)), asked.seeds)
        for seed, run in zip(asked.seeds, runs, strict=True):
            figures = (format(run[f"eval/{name}"], style) for name, style in styles.items())
            ours, alone = run[f"eval/{compared}"], run[f"eval/task/{compared}"]
            table.row(
                seed, *figures, f"{run['cost']['cpu_s']:.0f}", f"{(ours - alone) / abs(alone):+.2%}"
            )


def lqr(asked):
    report(asked, "lqr", COSTS)


def regulators(asked):
    """Each seed has a system of its own, and nothing is tuned for it."""
    report(asked, "", COSTS, settings=regulator_settings)


def half_cheetah(asked):
    styles = {"expected_utility": ".1f", "hypervolume": ",.0f", "undiscounted_return": ",.0f"}
    report(asked, "half-cheetah", styles)


def half_cheetah_long(asked):
    table = Table("half-cheetah-long", "Seed", "Mean return", "CPU minutes", seeds=asked.seeds)
    for seed in asked.seeds:
        run = train(asked, "half-cheetah-long", f"seed={seed}")
        minutes = f"{run['cost']['cpu_s'] / 60:.1f}"
        table.row(seed, f"{run['eval/task/undiscounted_return']:,.0f}", minutes)


def hopper(asked):
    styles = {"undiscounted_return": ",.0f", "expected_utility": ".1f"}
    report(asked, "hopper", styles, compared="undiscounted_return")


if __name__ == "__main__":
    words = parser(__doc__, lqr, regulators, half_cheetah, half_cheetah_long, hopper)
    words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    words.add_argument("--at-once", type=int, default=1, help="runs, each on a core")
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    for part in asked.parts:
        part(asked)
