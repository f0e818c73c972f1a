"""Exact scores of a saved agent, on environments small enough to solve."""

import sys

import numpy as np

from benchmarks.common import ROOT
from sfdist import tabular

sys.path.append(str(ROOT / "examples"))
import orchard


def orchard_mdp(gamma):
    """One more state, the last, stands for the end."""
    end = len(orchard.STATES)
    transitions, features = np.zeros((4, end + 1, end + 1)), np.zeros((4, end + 1, 4))
    transitions[:, end, end] = 1
    for action, i in np.ndindex(4, end):
        for chance, following, reward, ends in orchard.outcomes(orchard.STATES[i], action):
            transitions[action, i, end if ends else orchard.STATES.index(following)] += chance
            features[action, i] += chance * np.array(reward)
    return tabular.FiniteMDP(transitions, features, gamma)


def orchard_observations(coding="integers"):
    return list(map(orchard.Orchard(coding).observe, orchard.STATES))


def own_rows(summary):
    """Each test task's row, for the agent's own choice of candidates."""
    return [row for row in summary["tasks"] if row["candidates"] == summary["candidates"]]


def returns(mdp, tasks, policies):
    """The value of each task's policy, from every start."""
    padded = (np.pad(policy, (0, mdp.num_states - len(policy))) for policy in policies)
    pairs = zip(tasks, padded, strict=True)
    return np.array([mdp.start @ tabular.state_values(_paying(mdp, t), p) for t, p in pairs])


def optima(mdp, tasks):
    return np.array([mdp.start @ tabular.optimal_q(_paying(mdp, task)).max(0) for task in tasks])


def _paying(mdp, task):
    return tabular.FiniteMDP(mdp.transitions, mdp.rewards(task), mdp.gamma, mdp.start)


def score(mdp, tasks, policies):
    return returns(mdp, tasks, policies).sum() / optima(mdp, tasks).sum()


def agent_score(agent, mdp, observations, tasks, ws):
    return score(mdp, tasks, (agent.act_batch(observations, w) for w in ws))
