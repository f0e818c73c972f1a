"""Against the exact successor measure of a row of five cells, with moves left, none and right."""

import numpy as np
import pytest
import runs
import stored
import torch

import sfdist
from sfdist.agent.features.reward_free import measure_loss

CELLS, GAMMA = 5, 0.85
NEXT = (np.arange(CELLS)[:, None] + [-1, 0, 1]).clip(0, CELLS - 1)


def exact_measure(goal):
    """[s, a, s+]: the discounted visits when walking to the goal and staying there."""
    moving = np.eye(CELLS)[np.arange(CELLS) + np.sign(goal - np.arange(CELLS))]
    return np.linalg.inv(np.eye(CELLS) - GAMMA * moving)[NEXT]


def test_the_loss_by_hand():
    forward, following = torch.tensor([[1.0, 2], [0, 3]]), torch.tensor([[1.0, 0], [1, 1]])
    backward = torch.tensor([[2.0, 5], [7, 1]])
    # Off the diagonal the errors are (0, 2) . (7, 1) and (-1, 2) . (2, 5). F . B is 12 and 3.
    assert measure_loss(forward, following, backward) == (2**2 + 8**2) / 4 - (12 + 3) / 2


def test_the_exact_measure_is_where_the_loss_is_least():
    cell, action = np.tile(np.indices((CELLS, 3)).reshape(2, -1), 40)
    arrived, measure = NEXT[cell, action], CELLS * exact_measure(goal=3)
    following = GAMMA * measure[arrived, 1 + np.sign(3 - arrived)]

    def slope(table):
        table = torch.tensor(table, requires_grad=True)
        parts = table[cell, action], torch.tensor(following), torch.eye(CELLS)[arrived].double()
        measure_loss(*parts).backward()
        return table.grad.abs().max()

    assert slope(measure) < 0.02 * slope(1.5 * measure)


def train(folder, *settings):
    steps = np.tile(np.indices((CELLS, 3)).reshape(2, -1), 300)
    cell, action = np.random.default_rng(0).permutation(steps, axis=1)
    arrays = {"observations": cell, "actions": action, "next_observations": NEXT[cell, action]}
    path = stored.write_flat(folder / "a.npz", arrays | {"terminals": 0 * cell})
    own = f"data.path={path}", "env.id=null", f"gamma={GAMMA}", f"features.dim={CELLS}"
    return sfdist.load(sfdist.train(runs.small(*own, *settings, f"run_dir={folder}/run")).run_dir)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return train(tmp_path_factory.mktemp("fb"), "features.kind=fb", "total_updates=2000")


@pytest.mark.parametrize("goal", range(CELLS))
def test_forward_times_backward_is_the_successor_measure(agent, goal):
    backward = np.array([agent.features(cell, 1, cell) for cell in range(CELLS)])
    forward = np.array([agent.successor_features(s, agent.goal_task(goal)) for s in range(CELLS)])
    found, exact = forward @ backward.T / CELLS, exact_measure(goal)
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("reward", "moves"),
    [
        ([0, 0, 0, 1, 0], [2, 2, 2, 1, 0]),
        ([0, 1, 0, 0, 1.02], [2, 1, 0, 2]),
        ([-3, -1, -2, -3, -4], [2, 1, 0, 0, 0]),
    ],
)
def test_a_nearer_goal_wins_if_the_discount_says_so(agent, reward, moves):
    cells = np.arange(50) % CELLS
    w = agent.infer_task(next_obs=cells, reward=np.take(reward, cells))
    assert agent.act_batch(range(len(moves)), w).tolist() == moves


def test_random_features_are_whitened_and_never_trained(tmp_path):
    agent = train(
        tmp_path, "features.kind=random", "total_updates=400", "checkpoint.agent_every_steps=32"
    )
    phi = np.array([agent.features(cell, 1, cell) for cell in range(CELLS)])
    assert phi.T @ phi / CELLS == pytest.approx(np.eye(CELLS), abs=0.15)
    early, late = (
        each._model.features.parameters() for each in (sfdist.load(tmp_path / "run", 32), agent)
    )
    assert all(map(torch.equal, early, late))


def test_every_cell_is_a_landmark_once_however_small_the_last_block(tmp_path):
    short = "total_updates=97", "learner.batch_size=4", "features.freeze_after_steps=1"
    agent = train(tmp_path, "features.kind=laplacian", "features.warmup_steps=0", *short)
    phi = torch.tensor(np.array([agent.features(cell, 1, cell) for cell in range(CELLS)]))
    assert (torch.cdist(phi, agent._model.landmarks.kept.phi).amin(1) < 0.01).all()
