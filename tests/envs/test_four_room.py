import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mo_gymnasium.envs.four_room.four_room import MAZE, FourRoom

from sfdist.envs.four_room import FourRoomSolver
from sfdist.tabular.planning import optimal_q

SMALL = np.array([list(row) for row in ("2 X G", " 1 3 ", "_ X 1")])


@pytest.fixture(scope="module")
def solver():
    return FourRoomSolver(MAZE, 0.95)


@pytest.mark.parametrize(
    ("task", "value"),
    [
        ((1, 0, 0), 1.16937),
        ((0, 1, 0), 1.83339),
        ((1, 1, 1), 3.33815),
        ((-1, -1, -1), 0),
        ((1, -1, 0), 1.10983),
        ((-1, 1, 1), 2.70709),
        ((0.5, -1, 1), 2.21859),
    ],
)
def test_reference_values(solver, task, value):
    assert solver.optimum(np.array(task), 200) == pytest.approx(value, abs=6e-6)


def test_the_optimal_policy_earns_the_optimum_in_the_real_environment(solver):
    task, env = np.array([0.5, -1, 1]), FourRoom()
    policy = optimal_q(solver.mdp, task).argmax(0)
    obs, earned = env.reset()[0], 0
    for step in range(200):
        state = solver.cells.index(tuple(obs[:2])) * 4096 + obs[2:] @ 2 ** np.arange(12)
        obs, reward, terminated, _, _ = env.step(policy[state])
        earned += 0.95**step * reward @ task
        if terminated:
            break
    assert earned == pytest.approx(solver.optimum(task, 200), rel=1e-6)


@given(st.integers(0, 999), st.sampled_from([0.5, 0.95, 1]), st.sampled_from([1, 4, 7, 30]))
def test_agrees_with_a_search_of_the_real_environment(seed, gamma, time_limit):
    task, env = np.random.default_rng(seed).normal(size=3), FourRoom(maze=SMALL)
    env.reset()
    best_so_far, best_ended = {env.state: 0.0}, -np.inf
    for step in range(time_limit):
        reached = {}
        for (state, earned), action in itertools.product(best_so_far.items(), range(4)):
            env.state = state
            _, reward, terminated, _, _ = env.step(action)
            total = earned + gamma**step * reward.astype(float) @ task
            if terminated:
                best_ended = max(best_ended, total)
            else:
                reached[env.state] = max(reached.get(env.state, -np.inf), total)
        best_so_far = reached
    expected = max(best_ended, *best_so_far.values())
    assert FourRoomSolver(SMALL, gamma).optimum(task, time_limit) == pytest.approx(expected)
