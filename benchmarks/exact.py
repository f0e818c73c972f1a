"""Exact scores of a saved agent, on environments small enough to solve."""

import sys

import numpy as np

from benchmarks.common import ROOT
from sfdist import tabular
from sfdist.agent.policy import unit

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


def returns_and_optima(mdp, tasks, policies):
    """The value of each task's policy and its optimum, from every start."""
    earned, best = [], []
    for task, policy in zip(tasks, policies, strict=True):
        single = tabular.FiniteMDP(mdp.transitions, mdp.rewards(task), mdp.gamma, mdp.start)
        everywhere = np.pad(policy, (0, mdp.num_states - len(policy)))
        earned.append(mdp.start @ tabular.state_values(single, everywhere))
        best.append(mdp.start @ tabular.optimal_q(single).max(0))
    return np.array(earned), np.array(best)


def score(mdp, tasks, policies):
    earned, best = returns_and_optima(mdp, tasks, policies)
    return earned.sum() / best.sum()


def orchard_score(agent):
    """Over 50 tasks of the sphere."""
    tasks = unit(np.random.default_rng(0).standard_normal((50, agent.dim)))
    return agent_score(agent, orchard_mdp(agent.gamma), orchard_observations(), tasks, tasks)


def agent_score(agent, mdp, observations, tasks, ws):
    return score(mdp, tasks, (agent.act_batch(observations, w) for w in ws))
