"""python benchmarks/orchard_accuracy.py [key=value ...]

The defaults on a user's stochastic environment, against its exact optimum and exact psi.
"""

import sys
import tempfile

import exact
import numpy as np
from common import ROOT, row, run, table

import sfdist
from sfdist import tabular


def psi_errors(agent, mdp, observations, tasks):
    """psi's summed error and summed size, for each component."""
    error = size = 0
    for task in tasks:
        psi = np.stack([agent.successor_features(obs, task) for obs in observations], axis=1)
        true = tabular.successor_features(mdp, np.append((psi @ task).argmax(0), 0))[:, :-1]
        error += np.abs(psi - true).sum((0, 1))
        size += np.abs(true).sum((0, 1))
    return error, size


table("Observation", "Seed", "Score", "psi error", "Worst component")
for seed, coding in enumerate(("integers", "floats", "index")):
    with tempfile.TemporaryDirectory() as run_dir:
        settings = ("env.id=orchard:Orchard-v0", f"env.kwargs.observation={coding}", f"seed={seed}")
        summary, _ = run("train", run_dir, *settings, *sys.argv[1:], cwd=ROOT / "examples")
        agent = sfdist.load(run_dir)
    tasks = np.array([line["task"] for line in exact.own_rows(summary)])
    mdp, observations = exact.orchard_mdp(agent.gamma), exact.orchard_observations(coding)
    score = exact.agent_score(agent, mdp, observations, tasks, tasks)
    error, size = psi_errors(agent, mdp, observations, tasks)
    errors = f"{error.sum() / size.sum():.1%}", f"{(error / size).max():.1%}"
    row(coding, seed, f"{score:.1%}", *errors)
