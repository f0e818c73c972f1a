"""The one evaluator of the race. It imports neither contender, so both environments can run it."""

import re
from pathlib import Path

import mo_gymnasium
import numpy as np


def peak_bytes():
    """This process's own. `getrusage` would count its parent's too."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def score(act, env_id, gamma, tasks):
    """The mean discounted return of `act(obs, w)` over the mean optimum. One episode a task."""
    env, tasks, earned = mo_gymnasium.make(env_id), np.array(tasks), 0.0
    for task in tasks:
        obs, discount, is_over = env.reset(seed=0)[0], 1.0, False
        while not is_over:
            obs, cumulants, terminated, truncated, _ = env.step(int(act(obs, task)))
            earned += discount * (cumulants @ task)
            discount, is_over = discount * gamma, terminated or truncated
    front = np.array(env.unwrapped.pareto_front(gamma=gamma))
    return float(earned / (tasks @ front.T).max(1).sum())
