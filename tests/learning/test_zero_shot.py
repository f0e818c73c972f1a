"""Each whole loss against a sum over rows, where the targets differ from the online networks."""

import itertools
from dataclasses import replace

import learners
import numpy as np
import pytest
import stored
import torch
from torch.nn import functional

from benchmarks.mazes import Maze

ROWS, GAMMA = 6, 0.5


def start(case, folder, *settings):
    own = f"learner.batch_size={ROWS}", "method.kwargs.action_noise=0", *settings
    learner, replay = learners.start(*learners.settings_of(case, folder), *own)
    torch.manual_seed(0)
    for weight in learner.method.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    z, ends = functional.normalize(torch.randn(ROWS, 4)), torch.arange(ROWS) == 2
    with torch.no_grad():
        batch = learner._with_phi(replace(replay.sample(ROWS), z=z, terminated=ends))
        return learner.method, learner.model, learner.method.targets(batch)


def next_action(method, batch):
    state = method.target_psi.next_state(batch)
    if method.model.spec.env.is_continuous:
        return method.model.act(state, batch.z)
    return (method.target_psi.of_choices(state, batch.z) * batch.z[:, None]).sum(-1).argmax(1)


def next_twins(method, batch):
    state = method.target_psi.next_state(batch)
    return method.target_psi.of_twins(state, batch.z, next_action(method, batch))


def twins(model, batch):
    return model.psi.of_twins(model.psi.state(batch), batch.z, batch.action)


def orthonormality(f):
    others = [(f[i] @ f[j]) ** 2 for i, j in np.ndindex(ROWS, ROWS) if i != j]
    return sum(others) / len(others) - 2 * sum(row @ row for row in f) / ROWS


@pytest.mark.parametrize("case", ["laplacian", "hilp with actor"])
@torch.no_grad()
def test_the_papers_psi_errs_along_z_against_the_lower_twin(case, tmp_path):
    own = "method.kwargs.vector_loss_weight=0", "method.kwargs.pessimism=1"
    method, model, batch = start(case, tmp_path, *own)
    psi, following, wanted = twins(model, batch), next_twins(method, batch), 0
    for i, z in enumerate(batch.z):
        target = batch.phi[i] @ z + GAMMA * (i != 2) * min(following[:, i] @ z)
        wanted += ((psi[0, i] @ z - target) ** 2 + (psi[1, i] @ z - target) ** 2) / 2 / ROWS
    assert float(method.psi_loss(batch)[0]) == pytest.approx(float(wanted), rel=1e-4)


@torch.no_grad()
def test_the_laplacian_loss(tmp_path):
    method, model, batch = start("laplacian", tmp_path)
    f, next_f = map(model.features.kind.states, (batch.obs, batch.next_obs))
    wanted = sum(step @ step for step in f - next_f) / ROWS + orthonormality(next_f)
    assert float(method.features_loss(batch)[0]) == pytest.approx(float(wanted), rel=1e-4)


@torch.no_grad()
def test_the_hilp_loss_reads_the_next_distance_from_the_target(tmp_path):
    method, model, batch = start("hilp", tmp_path, "features.kwargs.expectile=0.7")
    goal = [leaf[[1, 0, 2, 3, 4, 5]] for leaf in batch.later_obs]  # two are other rows'
    states, target, wanted = model.features.kind.states, method.target_states, 0
    for i in range(ROWS):
        is_there = all(torch.equal(a[i], b[i]) for a, b in zip(batch.obs, goal, strict=True))
        next_value = -(target(batch.next_obs)[i] - target(goal)[i]).norm()
        value = -(states(batch.obs)[i] - states(goal)[i]).norm()
        error = (0 if is_there else -1 + GAMMA * next_value) - value
        wanted += (0.7 if error > 0 else 0.3) * error**2 / ROWS
    assert float(method.features_loss(batch)[0]) == pytest.approx(float(wanted), rel=1e-4)


@torch.no_grad()
def test_in_windows_the_laplacian_pairs_only_rows_of_different_ones(tmp_path):
    method, model, batch = start("laplacian", tmp_path)
    f, next_f = map(model.features.kind.states, (batch.obs, batch.next_obs))
    apart = (next_f[:3] @ next_f[3:].T).square().mean() - 2 * next_f.square().sum(1).mean()
    wanted = sum(step @ step for step in f - next_f) / ROWS + apart
    found = method.features_loss(replace(batch, window=3))[0]
    assert float(found) == pytest.approx(float(wanted), rel=1e-4)


def test_in_windows_hilps_rows_are_not_beside_their_own_episodes(tmp_path, monkeypatch):
    method, model, batch = start("hilp", tmp_path)
    monkeypatch.setattr(model.features.kind, "distance_loss", lambda rows, _: rows.action)
    batch = replace(batch, action=torch.arange(ROWS), window=3)
    orders = torch.stack([method.features_loss(batch)[0] for _ in range(200)])
    assert (orders.sort().values == torch.arange(ROWS)).all()
    assert (orders[:, 0] // 3 != orders[:, 1] // 3).float().mean() == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize("case", ["td_jepa", "td_jepa with actor"])
@torch.no_grad()
def test_td_jepas_encoders_predict_each_others_sums(case, tmp_path):
    own = "method.kwargs.pessimism=0", "learner.value_loss_weight=0"
    method, model, batch = start(case, tmp_path, *own, "features.kwargs.orthonormality=3")
    f, phi = model.psi.state(batch), model.features.kind.states(batch.obs)
    next_f, next_phi = method.target_psi.next_state(batch), method.target_features(batch)
    f_sum = method.predictor.of_twins(phi, batch.z, batch.action)
    next_f_sum = method.target_predictor.of_twins(next_phi, batch.z, next_action(method, batch))
    wanted = 3 * (orthonormality(f) + orthonormality(phi)) / 2
    for found, step, later in (
        (twins(model, batch), next_phi, next_twins(method, batch)),
        (f_sum, next_f, next_f_sum),
    ):
        for twin, i in np.ndindex(2, ROWS):
            error = found[twin, i] - step[i] - GAMMA * (i != 2) * later[:, i].mean(0)
            wanted += error @ error / 2 / ROWS
    assert float(method.jepa_loss(batch)[0]) == pytest.approx(float(wanted), rel=1e-4)


@torch.no_grad()
def test_fbs_value_loss_is_the_td_error_of_the_reward_that_z_stands_for(tmp_path):
    method, model, batch = start("fb", tmp_path, "method.kwargs.pessimism=0")
    method.inverse_moment.copy_(torch.diag(scales := torch.tensor([1, 2, 3, 4.0])))
    later = GAMMA * ~batch.terminated[:, None] * next_twins(method, batch).mean(0)
    errors = ((twins(model, batch) - batch.phi * scales - later) * batch.z).sum(-1)
    torch.testing.assert_close(method.fb_loss(batch)[1]["value_loss"], errors.square().mean())


@pytest.mark.slow
@pytest.mark.parametrize("kind", learners.ZERO_SHOT)
def test_each_methods_own_policy_reaches_the_paid_end_of_a_row(kind, tmp_path):
    rng = np.random.default_rng(0)
    place, action = rng.uniform(-1, 1, (200, 1, 1)), rng.uniform(-1, 1, (200, 20, 1))
    for step in range(20):
        place = np.hstack([place, (place[:, -1:] + 0.3 * action[:, step, None]).clip(-1, 1)])
    columns = place[:, :-1], action, place[:, 1:]
    names = "observations", "actions", "next_observations"
    arrays = {name: each.reshape(-1, 1) for name, each in zip(names, columns, strict=True)}
    ends = {"terminals": np.zeros(4000), "timeouts": np.arange(4000) % 20 == 19}
    own = f"data.path={stored.write_flat(tmp_path / 'a.npz', arrays | ends)}", "env.id=null"
    own += f"features.kind={kind}", "features.dim=6", "total_updates=600", "gamma=0.8"
    agent = learners.trained(*own, *["method.kwargs.state_dim=8"] * (kind == "td_jepa"))
    places = place[:, 0]
    w = agent.infer_task(next_obs=places, reward=places[:, 0])
    right, left = (agent.act_batch(places, sign * w).mean() for sign in (1, -1))
    assert right - left > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "least"), [("laplacian", 0.75), ("hilp", 0.9)])
def test_plans_reach_every_goal_of_a_ring_and_the_methods_own_policy_most(kind, least):
    own = "env.id=toys:Ring-v0", "gamma=0.7", "features.dim=12", "total_steps=6000"
    own += "learner.optimiser=soap", "learner.learning_rate=5e-3", "learner.target_rate=0.1"
    own += "features.learning_rate=3e-3", "features.freeze_after_steps=1200"
    agent, reached = learners.trained(*own, f"features.kind={kind}"), {"trusted": 0, "task": 0}
    for candidates, goal in itertools.product(reached, range(12)):
        w, cells = agent.goal_task(goal), np.arange(12)
        for _ in range(8):
            cells = (cells + agent.act_batch(cells, w, candidates) - 1) % 12
        reached[candidates] += (cells == goal).sum()
    assert reached["trusted"] == 144
    assert reached["task"] > least * 144


@pytest.mark.slow
def test_with_few_features_fbs_explain_smooth_rewards_better_than_random_ones(tmp_path):
    """The cells are seen as indices, so only the moves between them say which are near."""
    maze, rng, explained = Maze("rooms"), np.random.default_rng(0), {}
    cell, action = rng.integers(104, size=20_000), rng.integers(5, size=20_000)
    arrays = {"observations": cell, "actions": action, "next_observations": maze.next[cell, action]}
    path = stored.write_flat(tmp_path / "a.npz", arrays | {"terminals": 0 * cell})
    rewards = [maze.reward("smooth", rng)[cell] for _ in range(20)]
    for kind in "fb", "random":
        own = f"data.path={path}", "env.id=null", f"features.kind={kind}", "features.dim=16"
        own += "gamma=0.95", "network.hidden=[256, 256]", "learner.batch_size=256"
        agent = learners.trained(*own, f"total_updates={3000 if kind == 'fb' else 100}")
        fits = [agent.fit_task(next_obs=cell[:2000], reward=each[:2000]) for each in rewards]
        explained[kind] = np.mean([fit.explained for fit in fits])
    assert explained["fb"] > explained["random"] + 0.04
