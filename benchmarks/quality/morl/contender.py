"""One agent of morl-baselines, for so many CPU seconds. JSON comes in and JSON goes out.

It runs in a virtual environment of its own. The clock stands still for imports and for judging.
"""

import contextlib
import json
import random
import sys
import time

import gymnasium as gym
import judge
import mo_gymnasium
import numpy as np
import torch
import torch._dynamo  # else the first optimiser imports it, on the clock
from morl_baselines.multi_policy.envelope.envelope import Envelope
from morl_baselines.multi_policy.gpi_pd.gpi_pd import GPILS
from morl_baselines.multi_policy.multi_policy_moqlearning.mp_mo_q_learning import MPMOQLearning

TUNED = {
    "net_arch": [64, 64, 64],
    "batch_size": 64,
    "learning_rate": 1e-3,
    "gradient_updates": 1,
    "per": True,
    "initial_epsilon": 1.0,
    "final_epsilon": 0.2,
    "epsilon_decay_steps": 20_000,
}
# Both environments are deterministic, so a table can take each target whole.
TABULAR = {"learning_rate": 1.0, "initial_epsilon": 0.7, "final_epsilon": 0.7}
ONE_EPISODE = {"num_eval_episodes_for_front": 1}  # to value each weight's policy
GPI_LS = ONE_EPISODE | {"checkpoints": False}
AGENTS = {  # the class, its arguments and those of its `train`
    "GPI-LS, tuned": (
        GPILS,
        TUNED | {"num_nets": 1, "drop_rate": 0},
        GPI_LS | {"timesteps_per_iter": 2500},
    ),
    "Envelope, tuned": (Envelope, TUNED, {}),
    "GPI-LS": (GPILS, {}, GPI_LS),
    "Envelope": (Envelope, {}, {}),
    "Tabular": (
        MPMOQLearning,
        TABULAR | {"use_gpi_policy": True},
        ONE_EPISODE | {"timesteps_per_iteration": 5000},
    ),
}


class TimeIsUp(Exception):
    pass


class Timed(gym.Wrapper):
    """Calls the judge from within the agent's own training loop."""

    def __init__(self, env, order):
        super().__init__(env)
        self.order, self.agent, self.steps, self.curve = order, None, 0, []
        self.due = [share * order["cpu_s"] for share in order["shares_judged"]]
        self.started = np.array([time.process_time(), time.monotonic()])

    def elapsed(self):
        return np.array([time.process_time(), time.monotonic()]) - self.started

    def step(self, action):
        self.steps += 1
        if time.process_time() - self.started[0] >= self.due[0]:
            self.record()
            self.due = [at for at in self.due if at > self.curve[-1][0]]
            if not self.due:
                raise TimeIsUp
        return self.env.step(action)

    def record(self):
        before, order = self.elapsed(), self.order
        score = judge.score(self.agent.eval, **order["test"])
        self.curve.append((before[0], self.steps, score))
        self.started += self.elapsed() - before


def race(order):
    (kind, settings, training), test = AGENTS[order["agent"]], order["test"]
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(order["seed"])
    env, own_tests = (mo_gymnasium.make(test["env_id"]) for _ in range(2))
    env = Timed(env, order)
    sys.modules[kind.__module__].equally_spaced_weights = lambda *_, **__: []  # only for logging
    env.action_space.seed(order["seed"])
    env.agent = kind(env, gamma=test["gamma"], seed=order["seed"], log=False, **settings)
    with contextlib.suppress(TimeIsUp):
        reference = np.zeros(len(test["tasks"][0]))  # only for logging, which is off
        env.agent.train(10**9, eval_env=own_tests, ref_point=reference, **training)
        env.record()  # GPI-LS may find that it has nothing left to learn
    return {
        "curve": env.curve,
        "score": env.curve[-1][2],
        "cpu_s": env.curve[-1][0],
        "wall_s": env.elapsed()[1],
        "steps": env.steps,
        "peak_bytes": judge.peak_bytes(),
    }


torch.set_num_threads(1)
with contextlib.redirect_stdout(sys.stderr):
    result = race(json.load(sys.stdin))
print(json.dumps(result))
