"""The exact model of examples/grocer.py. Doing nothing returns zero, so a return is a gain."""

import functools
import itertools

import numpy as np
from scipy import stats

from benchmarks import exact
from sfdist import tabular

import grocer  # isort: skip

STATES = np.array(list(itertools.product(range(grocer.SHELF + 1), range(7), range(3))))
DAYS = 56


@functools.cache
def mdp(gamma=0.95, demand=1.0, spoilage=0.15):
    actions, shape = len(grocer.ORDERS), (grocer.SHELF + 1, 7, 3)
    chances, cumulants = np.zeros((actions, *shape, *shape)), np.zeros((actions, *shape, 3))
    markets = 0.7 * np.eye(3) + 0.1
    for stock, day in np.ndindex(shape[:2]):
        counts, asked = np.arange(stock + 1), stats.poisson(demand * grocer.DEMAND[day])
        p_sold = np.append(asked.pmf(counts[:-1]), asked.sf(stock - 1))
        p_left = p_sold @ stats.binom.pmf(counts, stock - counts[:, None], 1 - spoilage)
        sold = p_sold @ counts
        for action, order in enumerate(grocer.ORDERS):
            bought = min(order, grocer.SHELF - stock)
            following = chances[action, stock, day, :, bought : bought + stock + 1, (day + 1) % 7]
            following[:] = p_left[:, None] * markets[:, None]
            cumulants[action, stock, day] = 0, -spoilage * (stock - sold), -(action > 0)
            profit = grocer.PRICE * sold - np.array(grocer.COSTS) * bought
            cumulants[action, stock, day, :, 0] = profit
    size, start = len(STATES), (STATES[:, 0] == 0) / 21
    flat = chances.reshape(actions, size, size), cumulants.reshape(actions, size, 3)
    return tabular.FiniteMDP(*flat, gamma, start)


def policy(agent, task):
    return agent.act_batch(STATES, task)


def score(agent, tasks, **kwargs):
    """The share of value iteration's discounted return."""
    return exact.score(mdp(**kwargs), tasks, [policy(agent, task) for task in tasks])


def totals(agent, task):
    """The expected undiscounted return of each cumulant, in one episode."""
    known, actions, states = mdp(), policy(agent, task), np.arange(len(STATES))
    chances, visits, now = np.array(known.transitions)[actions, states], 0, known.start
    for _ in range(DAYS):
        visits, now = visits + now, now @ chances
    return visits @ known.features[actions, states]
