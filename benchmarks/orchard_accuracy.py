"""The defaults on a user's stochastic environment, against its exact optimum and exact psi."""

import sys
import tempfile

import numpy as np
from common import ROOT, row, run, table

import sfdist
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import optimal_q
from sfdist.tabular.successor import successor_features

sys.path.append(str(ROOT / "examples"))
import orchard

LIVE = len(orchard.STATES)  # one more state stands for the end


def exact_model(gamma):
    transitions, features = np.zeros((4, LIVE + 1, LIVE + 1)), np.zeros((4, LIVE + 1, 4))
    transitions[:, LIVE, LIVE] = 1
    for action, i in np.ndindex(4, LIVE):
        for chance, following, reward, ends in orchard.outcomes(orchard.STATES[i], action):
            transitions[action, i, LIVE if ends else orchard.STATES.index(following)] += chance
            features[action, i] += chance * np.array(reward)
    return FiniteMDP(transitions, features, gamma)


def measure(agent, observations, tasks):
    """The exact score of GPI, and psi's summed error and summed size for each component."""
    mdp = exact_model(agent.gamma)
    earned = best = error = size = 0
    for task in tasks:
        policy = np.append(agent.act_batch(observations, task), 0)
        earned += mdp.start @ successor_features(mdp, policy)[policy, np.arange(LIVE + 1)] @ task
        best += mdp.start @ optimal_q(mdp, task).max(0)
        psi = np.stack([agent.successor_features(obs, task) for obs in observations], axis=1)
        exact = successor_features(mdp, np.append((psi @ task).argmax(0), 0))[:, :LIVE]
        error += np.abs(psi - exact).sum((0, 1))
        size += np.abs(exact).sum((0, 1))
    return earned / best, error, size


table("Observation", "Seed", "Score", "psi error", "Worst component")
for seed, coding in enumerate(("integers", "floats", "index")):
    with tempfile.TemporaryDirectory() as run_dir:
        settings = ("env.id=orchard:Orchard-v0", f"env.kwargs.observation={coding}", f"seed={seed}")
        summary, _ = run("train", run_dir, *settings, "total_steps=4e5", cwd=ROOT / "examples")
        tasks = [
            np.array(line["task"]) for line in summary["tasks"] if line["candidates"] == "both"
        ]
        observations = list(map(orchard.Orchard(coding).observe, orchard.STATES))
        score, error, size = measure(sfdist.load(run_dir), observations, tasks)
    errors = f"{error.sum() / size.sum():.1%}", f"{(error / size).max():.1%}"
    row(coding, seed, f"{score:.1%}", *errors)
