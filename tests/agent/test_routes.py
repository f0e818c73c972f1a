"""Routes against hand arithmetic, and agents that must go farther than their psi can see."""

import numpy as np
import pytest
import runs
import stored
import torch

import sfdist
from sfdist.agent.landmarks import Landmarks
from sfdist.agent.routes import Routes

CELLS, GAMMA = 16, 0.95
NEXT = (np.arange(CELLS)[:, None] + [-1, 0, 1]).clip(0, CELLS - 1)


def discounts_of(steps):
    return 0.8 ** (steps - 1).clamp(min=0)


def test_a_route_takes_short_hops_and_no_false_short_cut():
    steps = (torch.arange(30) - torch.arange(30)[:, None]).abs()
    routes = Routes(discounts_of(steps.clamp(max=7)), 0.8)  # all that is far seems 7 steps away
    assert routes.steps == pytest.approx(steps, abs=1e-3)
    walked = torch.stack(list(routes.walk(torch.tensor([0, 5]), torch.tensor([3, 4]))), dim=1)
    assert walked.tolist() == [[1, 2, 3], [4, 4, 4]]


def test_a_route_goes_round_a_ring_that_has_one_direction():
    steps = (torch.arange(6) - torch.arange(6)[:, None]) % 6
    assert Routes(discounts_of(steps), 0.8).steps == pytest.approx(steps, abs=1e-3)


def test_a_goal_that_psi_barely_sees_counts_as_far():
    assert Routes(torch.tensor([[1, 0.8**7], [0, 1]]), 0.8).steps[0, 1] == pytest.approx(80)


def test_landmarks_are_the_newest_distinct_states_and_none_starts_a_route_at_an_end():
    landmarks = Landmarks(most=3, dim=1, width=1)
    for block in [1.0, 2, 1, 3], [4.0, 2, 4]:
        rows = torch.tensor(block)[:, None]
        landmarks.remember(rows, rows, rows, rows[:, 0] == 4)
    assert landmarks.kept.state[:, 0].tolist() == [4, 2, 1]
    assert landmarks.nearest(torch.tensor([[4.0], [0.9]])).tolist() == [1, 2]


def test_sparse_features_tell_landmarks_apart_and_so_does_an_end():
    landmarks, rows = Landmarks(most=64, dim=20, width=20), torch.eye(20).repeat(2, 1)
    landmarks.remember(rows, rows, rows, torch.arange(40) == 3)
    assert (len(landmarks.kept.phi), landmarks.kept.ends.sum()) == (21, 1)


def train(folder, *settings, end=None, moves=NEXT):
    cell, action = np.random.default_rng(0).permutation(
        np.tile(np.indices((CELLS, 3)).reshape(2, -1), 100), axis=1
    )
    cell, action = cell[cell != end], action[cell != end]
    arrays = {"observations": cell, "actions": action, "next_observations": moves[cell, action]}
    arrays |= {"terminals": moves[cell, action] == end, "rewards": np.zeros(len(cell))}
    path = stored.write_flat(folder / "a.npz", arrays)
    own = f"data.path={path}", "env.id=null", f"gamma={GAMMA}", f"features.dim={CELLS}"
    own += "features.kind=random", "total_updates=1500", f"run_dir={folder}/run"
    own += "gpi.candidates=routes", "method.kwargs.near_share=1"
    return sfdist.load(sfdist.train(runs.small(*own, *settings)).run_dir)


def task(agent, paid):
    cells = np.arange(5 * CELLS) % CELLS
    return agent.infer_task(next_obs=cells, reward=[paid.get(cell, 0) for cell in cells])


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return train(tmp_path_factory.mktemp("row"), "learner.psi_gamma=0.7")


@pytest.mark.slow
def test_a_far_goal_is_weighed_by_gamma_and_not_by_the_discount_of_psi(agent):
    # From cell 3, 0.95^2 = 0.90 is less than 2 * 0.95^11 = 1.14, and more than 1.2 * 0.95^11.
    assert (agent.gamma, agent.psi_gamma) == (GAMMA, 0.7)
    assert [agent.act(3, task(agent, {0: 1, 15: far})) for far in (2, 1.2)] == [2, 0]


def test_every_goal_is_reached_from_every_cell(agent):
    for goal, cells in enumerate([np.arange(CELLS)] * CELLS):
        moved = NEXT[cells, agent.act_batch(cells, agent.goal_task(goal))]
        assert moved.tolist() == (cells + np.sign(goal - cells)).tolist()


def test_the_forecast_is_under_gamma_or_else_unknown(agent):
    w = task(agent, {10: 1})
    assert agent.predicted_returns(0, w) @ w == pytest.approx(GAMMA**9 / (1 - GAMMA), rel=0.05)
    assert np.isnan(agent.predicted_returns(0, w, "task")).all()


@pytest.fixture(scope="module")
def one_way(tmp_path_factory):
    """Cell 4 can only be left to the right, nothing leads back to it, and the last cell ends."""
    moves = NEXT.copy()
    moves[4], moves[5, 0] = 5, 5
    return train(
        tmp_path_factory.mktemp("door"), "learner.psi_gamma=0.85", end=CELLS - 1, moves=moves
    )


@pytest.mark.slow
def test_what_is_out_of_reach_neither_lures_nor_is_forecast(one_way):
    assert one_way.act_batch(range(5, 15), task(one_way, {15: 1})).tolist() == [2] * 10
    assert one_way.act(7, task(one_way, {0: 5, 9: 1})) == 2
    w = task(one_way, {1: 1})
    assert one_way.predicted_returns(7, w) @ w == pytest.approx(0, abs=1)


def test_a_cell_that_is_passed_once_pays_once(one_way):
    w = task(one_way, {4: 1})
    assert one_way.predicted_returns(2, w) @ w == pytest.approx(GAMMA, abs=0.15)


def test_a_terminal_reward_counts_once(one_way):
    agent = one_way
    # From cell 12, staying at cell 9 is worth 0.95^2 * 20 = 18 times its reward.
    assert [agent.act(12, task(agent, {9: 1, 15: last})) for last in (5, 60)] == [0, 2]
