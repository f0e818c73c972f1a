"""Against the exact successor measure of a row of five cells, with moves left, none and right."""

from dataclasses import replace

import learners
import numpy as np
import pytest
import stored
import torch

from sfdist.learning.tasks import random_rewards
from sfdist.losses import independent_pairs, measure_loss

CELLS, GAMMA = 5, 0.85
NEXT = (np.arange(CELLS)[:, None] + [-1, 0, 1]).clip(0, CELLS - 1)
AS_PUBLISHED = (
    "learner.value_loss_weight=0",
    "method.kwargs={pessimism: 0, schedule: constant, output_scale: 1, action_noise: 0}",
)


def exact_measure(goal):
    """[s, a, s+]: the discounted visits when walking to the goal and staying there."""
    moving = np.eye(CELLS)[np.arange(CELLS) + np.sign(goal - np.arange(CELLS))]
    return np.linalg.inv(np.eye(CELLS) - GAMMA * moving)[NEXT]


def test_the_exact_measure_is_where_the_loss_is_least():
    cell, action = np.tile(np.indices((CELLS, 3)).reshape(2, -1), 40)
    arrived, measure = NEXT[cell, action], CELLS * exact_measure(goal=3)
    target = torch.tensor(GAMMA * measure[arrived, 1 + np.sign(3 - arrived)][:, arrived])
    weight = torch.ones(len(cell), dtype=torch.float64)

    def slope(table):
        table = torch.tensor(table, requires_grad=True)
        found = table[cell, action][None, :, arrived]
        measure_loss(found, target, independent_pairs(weight), weight).backward()
        return table.grad.abs().max()

    assert slope(measure) < 0.02 * slope(1.5 * measure)


@pytest.mark.parametrize("case", ["fb", "fb with actor"])
def test_the_whole_loss_is_the_papers_sum_over_pairs(case, tmp_path):
    """The targets differ from the online networks, so it shows which is read where."""
    own = "learner.batch_size=6", "features.kwargs.orthonormality=3"
    learner, replay = learners.start(*learners.settings_of(case, tmp_path), *own, *AS_PUBLISHED)
    method, model = learner.method, learner.model
    torch.manual_seed(0)
    for weight in method.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    z = torch.nn.functional.normalize(torch.randn(6, 4))
    batch = replace(replay.sample(6), z=z, terminated=torch.arange(6) == 2)

    with torch.no_grad():
        target, next_state = method.target_psi, method.target_psi.next_state(batch)
        if case == "fb":
            values = (target.of_choices(next_state, z) * z[:, None]).sum(-1)
        next_action = values.argmax(1) if case == "fb" else model.act(next_state, z)
        next_forward = target.of_twins(next_state, z, next_action).mean(0)
        forward = model.psi.of_twins(model.psi.state(batch), z, batch.action)
        backward, slow_backward = model.features(batch), method.target_backward(batch)
        found = float(method.fb_loss(method.targets(learner._with_phi(batch)))[0])
    wanted = 0
    for i, j in np.ndindex(6, 6):
        following = 0.5 * (i != 2) * next_forward[i] @ slow_backward[j]
        if i == j:
            wanted -= (forward[:, i].sum(0) @ backward[i] + 3 * backward[i] @ backward[i]) / 6
        else:
            errors = forward[:, i] @ backward[j] - following
            wanted += (errors @ errors + 3 * (backward[i] @ backward[j]) ** 2) / 2 / 30
    assert found == pytest.approx(float(wanted), rel=1e-4)
    np.testing.assert_allclose(backward.norm(dim=1), 2, rtol=1e-5)


def test_the_actor_climbs_the_lower_twin(tmp_path):
    settings = *learners.settings_of("fb with actor", tmp_path), "method.kwargs.action_noise=0"
    learner, replay = learners.start(*settings)
    model, batch = learner.model, learner.method.prepare(learner._with_phi(replay.sample(9)))
    state = model.psi.state(batch)
    first, second = model.psi.of_twins(state, batch.z, model.act(state, batch.z)) * 2 * batch.z
    wanted = -torch.minimum(first.sum(1), second.sum(1)).mean()
    torch.testing.assert_close(learner.method.actor_loss(batch), wanted)


def test_half_of_the_z_are_b_of_a_state_of_the_batch(tmp_path):
    learner, replay = learners.start(*learners.settings_of("fb", tmp_path))
    batch = learner._with_phi(replay.sample(2000))
    nearest = torch.cdist(learner.method.draw_z(batch).double(), batch.phi.double() / 2).amin(1)
    assert (nearest < 1e-5).float().mean() == pytest.approx(0.5, abs=0.05)


def test_the_z_of_a_random_reward_is_the_mean_of_r_b(tmp_path, monkeypatch):
    settings = *learners.settings_of("fb", tmp_path), "method.kwargs.reward_share=0.75"
    learner, replay = learners.start(*settings)
    batch = learner._with_phi(replay.sample(2000))
    rewards = torch.zeros(1, 2000).index_fill(1, torch.arange(700), 1)
    monkeypatch.setattr("sfdist.methods.zero_shot.random_rewards", lambda obs, count: rewards)
    mean = batch.phi[:700].mean(0)
    distance = (learner.method.draw_z(batch) - mean / mean.norm()).norm(dim=1)
    assert (distance < 1e-4).float().mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("low, high", [(0, 1e-3), (1e9, 1e9 + 1), (-1e20, 1e20)])
def test_a_random_reward_rises_or_falls_with_an_entry_of_any_scale(low, high):
    torch.manual_seed(0)
    varying = torch.linspace(low, high, 200, dtype=torch.float64)
    constant = torch.full((200, 9), 255, dtype=torch.uint8)
    slopes = random_rewards([constant, varying], 200).diff()
    assert ((slopes >= -1e-8).all(1) | (slopes <= 1e-8).all(1)).all()
    assert (slopes.sum(1) > 1e-4).sum() > 80 and (slopes.sum(1) < -1e-4).sum() > 80
    assert slopes.any(1).all()  # a flat reward would have no z


def test_collectors_play_the_z_that_were_trained(tmp_path):
    learner, replay = learners.start(*learners.settings_of("fb", tmp_path))
    method, rng = learner.method, np.random.default_rng(0)
    tasks = method.tasks.sample(rng, 12).reshape(3, 4, -1)
    np.testing.assert_allclose(method.candidates(tasks, rng), tasks)
    with torch.no_grad():
        trained = method.prepare(learner._with_phi(replay.sample(9))).z.tolist()
    assert all(z in trained for each in method.candidates(tasks, rng).tolist() for z in each)


def train(folder, *settings):
    steps = np.tile(np.indices((CELLS, 3)).reshape(2, -1), 300)
    cell, action = np.random.default_rng(0).permutation(steps, axis=1)
    arrays = {"observations": cell, "actions": action, "next_observations": NEXT[cell, action]}
    path = stored.write_flat(folder / "a.npz", arrays | {"terminals": 0 * cell})
    own = f"data.path={path}", "env.id=null", f"gamma={GAMMA}", f"features.dim={CELLS}"
    return learners.trained(*own, *settings)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """With rates for so short a run."""
    quick = "learner.target_rate=0.1", "learner.optimiser=soap", "learner.learning_rate=2e-3"
    steady = "features.kwargs.orthonormality=10", "features.learning_rate=2e-4"
    size = "total_updates=2000", "learner.batch_size=128"
    return train(
        tmp_path_factory.mktemp("fb"), "features.kind=fb", *quick, *steady, *size, *AS_PUBLISHED
    )


@pytest.mark.slow
@pytest.mark.parametrize("goal", range(CELLS))
def test_forward_times_backward_is_the_successor_measure(agent, goal):
    backward = np.array([agent.features(cell, 1, cell) for cell in range(CELLS)])
    forward = np.array([agent.successor_features(s, agent.goal_task(goal)) for s in range(CELLS)])
    found, exact = forward @ backward.T / CELLS, exact_measure(goal)
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


def moves_for(agent, reward):
    cells = np.arange(50) % CELLS
    w = agent.infer_task(next_obs=cells, reward=np.take(reward, cells))
    return agent.act_batch(range(CELLS), w, "task").tolist()


@pytest.mark.slow
def test_it_walks_to_the_best_cell_and_stays(agent):
    assert moves_for(agent, [0, 0, 0, 1, 0]) == [2, 2, 2, 1, 0]
    assert moves_for(agent, [-3, -1, -2, -3, -4]) == [2, 1, 0, 0, 0]


@pytest.mark.slow
def test_a_task_is_the_mean_of_the_rewards_times_b_over_the_data(agent):
    """However the labelled states are spread. The data has each cell about as often."""
    backward, reward = agent.features(next_obs=range(CELLS)), np.array([2, 0, 1, 1, -4])
    for cells in [0, 1, 2, 3, 4] * 9, [0, 0, 0, 0, 1, 2, 3, 3, 4] * 9:
        w = agent.infer_task(next_obs=cells, reward=reward[cells])
        assert np.linalg.norm(w - reward @ backward / CELLS) < 0.06 * np.linalg.norm(w)
    np.testing.assert_allclose(agent.goal_task(3), backward[3] / CELLS**0.5, atol=1e-5)


@pytest.mark.slow
def test_features_that_are_frozen_early_are_white(tmp_path):
    frozen = "total_updates=800", "features.freeze_after_steps=400", "features.warmup_steps=200"
    usfa = "method.kind=sfdist.methods.usfa:Usfa"
    agent = train(tmp_path, "features.kind=laplacian", usfa, *frozen)
    phi = np.array([agent.features(cell, 1, cell) for cell in range(CELLS)])
    np.testing.assert_allclose(np.linalg.eigvalsh(phi.T @ phi / CELLS), 1, atol=0.12)


def test_random_features_are_whitened_and_never_trained(tmp_path):
    begun, agent = (train(tmp_path, "features.kind=random", f"total_updates={n}") for n in (8, 400))
    phi = np.array([agent.features(cell, 1, cell) for cell in range(CELLS)])
    assert phi.T @ phi / CELLS == pytest.approx(np.eye(CELLS), abs=0.15)
    early, late = (each._model.features.parameters() for each in (begun, agent))
    assert all(map(torch.equal, early, late))


def test_every_cell_is_a_landmark_once_however_small_the_last_block(tmp_path):
    short = "total_updates=97", "learner.batch_size=4", "features.freeze_after_steps=1"
    agent = train(tmp_path, "features.kind=laplacian", "features.warmup_steps=0", *short)
    phi = torch.tensor(np.array([agent.features(cell, 1, cell) for cell in range(CELLS)]))
    assert (torch.cdist(phi, agent._model.landmarks.kept.phi).amin(1) < 0.01).all()
