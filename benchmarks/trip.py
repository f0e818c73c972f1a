"""The worst of the Trip MDP's 51 test tasks, for the deep agent and for exact GPI."""

import tempfile

import numpy as np
from common import row, run, table

import sfdist
from sfdist import tabular

CHOICES = ("task", "training", "both")


def worst(returns, optima):
    index = np.argmin(np.divide(returns, optima))
    return f"{returns[index]:.4f} ({returns[index] / optima[index]:.1%})"


trip, tasks = tabular.load_mdp("trip", gamma=1), sfdist.load_config("trip").evaluation.tasks
optima = [tabular.optimal_q(trip, w)[:, 0].max() for w in tasks]
psis = [tabular.successor_features(trip, tabular.optimal_policy(trip, z)) for z in np.eye(2)]
exact = [tabular.state_values(trip, tabular.gpi_policy(psis, w), w)[0] for w in tasks]

table("Trained on", "Seed", *CHOICES, "psi error")
row("exact policies of the axes", "", "", worst(exact, optima), "", "")
for kind in ("fixed", "simplex"):
    for seed in range(3):
        with tempfile.TemporaryDirectory() as run_dir:
            settings = (f"tasks.kind={kind}", f"seed={seed}", "collectors.count=0")
            summary, _ = run("train", run_dir, "trip", *settings)
        returns = ([t["return"] for t in summary["tasks"] if t["candidates"] == c] for c in CHOICES)
        row(
            kind,
            seed,
            *(worst(each, optima) for each in returns),
            f"{summary['eval/psi_error']:.1%}",
        )
