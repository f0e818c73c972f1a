import copy
from dataclasses import fields, replace

import numpy as np
import pytest
import runs
import torch

from sfdist.agent.agent import Agent
from sfdist.base.errors import SfdistError
from sfdist.learning.features import chances, spread

KINDS = ["reward", "model", "laplacian", "hilp"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))]


def start(kind, *settings, device="cpu"):
    """A learner, and the replay of a random policy."""
    plan = runs.plan(f"features.kind={kind}", *settings)
    replay = plan.shard(0)
    replay.add(plan.collector(0).collect(1000)[0])
    return plan.learner(device), replay


def learn(learner, replay, blocks):
    metrics = [learner.train(replay.sample(640)) for _ in range(blocks)]
    return Agent(copy.deepcopy(learner.model).cpu().eval(), 0), metrics


def part(learner, prefix):
    return {k: v for k, v in learner.model.weights().items() if k.startswith(prefix)}


def same(first, second):
    assert first
    return all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("kind", KINDS)
def test_no_gradient_of_psi_reaches_phi(kind):
    """Whatever psi's loss is, phi ends bit for bit the same."""
    learners = []
    for settings in ([], ["learner.value_loss_weight=500", "learner.learning_rate=0.05"]):
        learner, replay = start(kind, "features.warmup_steps=0", *settings)
        learn(learner, replay, blocks=3)
        learners.append(learner)
    assert same(*(part(learner, "features") for learner in learners))
    assert not same(*(part(learner, "psi") for learner in learners))


@pytest.mark.parametrize("kind", KINDS)
def test_the_cumulants_matter_only_through_the_played_reward(kind):
    """The task weighs the first cumulant alone. Without rewards, neither may matter."""
    fixed, seen = ("tasks.kind=fixed", "tasks.fixed=[[1, 0]]"), []
    (learner, replay), (twin, _) = start(kind, *fixed), start(kind, *fixed)
    loss = learner.model.features.kind.loss
    learner.model.features.kind.loss = lambda batch: seen.append(batch) or loss(batch)
    for _ in range(4):
        rows = replay.sample(640)
        hidden = slice(1, None) if kind in ("reward", "model") else slice(None)
        spoiled = rows.cumulants.copy()
        spoiled[:, hidden] = np.random.default_rng(0).normal(size=spoiled[:, hidden].shape)
        learner.train(rows)
        twin.train(replace(rows, cumulants=spoiled))
    assert same(learner.model.weights(), twin.model.weights())
    assert "cumulants" not in {field.name for field in fields(seen[0])}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["reward", "model"])
def test_phi_becomes_the_cumulants_up_to_one_scale(kind, device):
    agent, _ = learn(*start(kind, "features.warmup_steps=1900", device=device), blocks=50)
    phi = np.array([agent.features(*step) for step in [(-1, 7, -2), (1, 8, 2), (0, 8, 1)]])
    np.testing.assert_allclose(phi / phi[0, 0], [[1, 0], [0, 1], [0, 0]], atol=0.1)


def test_balancing_leaves_a_random_reward_at_its_mean():
    agent, _ = learn(*start("reward", "env.id=toys:Raffle-v0", "features.warmup_steps=1900"), 50)
    rare, sure = agent.features(0, 0, 0)[0], agent.features(1, 0, 0)[0]
    assert rare / sure == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["laplacian", "hilp"])
def test_features_without_rewards_are_white(kind, device):
    learner, replay = start(kind, "features.dim=3", "features.warmup_steps=1900", device=device)
    _, metrics = learn(learner, replay, blocks=50)
    phi = learner.model.cpu().phi(replay.sample(5000))
    # Within a factor of two, as the whitening trails a phi that still moves.
    np.testing.assert_allclose(np.log2(np.linalg.eigvalsh(phi.T @ phi / len(phi))), 0, atol=1)
    assert metrics[-1]["features/rank"] == 3


def test_laplacian_features_span_the_smoothest_eigenvectors():
    ring = ("env.id=toys:Ring-v0", "features.dim=3", "features.warmup_steps=1900")
    agent, _ = learn(*start("laplacian", *ring), blocks=50)
    phi, angle = np.array([agent.features(0, 0, s) for s in range(12)]), np.arange(12) * np.pi / 6
    truth = np.column_stack([np.ones(12), np.cos(angle), np.sin(angle)])
    fitted = phi @ np.linalg.lstsq(phi, truth)[0]
    assert np.square(fitted - truth).sum() < 0.05 * np.square(truth).sum()


def test_hilp_distances_grow_with_the_steps_between():
    learner, replay = start(
        "hilp", "env.id=toys:Ring-v0", "gamma=0.9", "features.warmup_steps=1900"
    )
    learn(learner, replay, blocks=50)
    f = learner.model.features.kind.states([torch.arange(12)]).detach()
    distances = [(f - f.roll(steps, 0)).norm(dim=1).mean().item() for steps in (1, 2, 3, 5)]
    assert distances == sorted(distances)
    assert distances[0] == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("kind", ["reward", "laplacian"])
def test_psi_waits_for_the_warm_up_and_phi_stops_at_the_freeze(kind):
    learner, replay = start(kind, "features.warmup_steps=80", "features.freeze_after_steps=160")
    changes = []
    for _ in range(6):  # of 40 steps each
        agent, _ = learn(learner, replay, blocks=0)
        before = part(learner, "psi"), agent.features(0, 7, -1)
        agent, _ = learn(learner, replay, blocks=1)
        phi_moved = (agent.features(0, 7, -1) != before[1]).any()
        changes.append((not same(before[0], part(learner, "psi")), phi_moved))
    assert changes == 2 * [(False, True)] + 2 * [(True, True)] + 2 * [(True, False)]


def test_with_fewer_features_than_weights_the_map_from_task_to_w_is_learned():
    """The reward is task . (1, -1), so one feature is enough, and w must follow that sign."""
    one = ("env.id=toys:OneState-v0", "features.dim=1", "features.warmup_steps=1900")
    learner, replay = start("reward", *one, "features.learning_rate=0.01")
    agent, _ = learn(learner, replay, blocks=50)
    w = learner.model.features.directions(torch.tensor([[0.6, 0.8], [0.8, 0.6]]))
    assert (w[:, 0].detach().numpy() * agent.features(0, 0, 0) > 0).tolist() == [False, True]


def test_rows_are_drawn_half_by_being_rewarded_or_not_and_half_by_their_error():
    found = chances(reward=np.array([2.0, 0, 0]), fitted=np.array([1.0, 3, 0]))
    np.testing.assert_allclose(found, [(1 / 2 + 1 / 4) / 2, (1 / 4 + 3 / 4) / 2, 1 / 8])


def test_a_collapse_shows_in_the_rank():
    assert spread(torch.eye(4) * 2) == {"features/rank": 4, "features/scale": 1}
    assert spread(torch.ones(9, 4))["features/rank"] == 1
    assert spread(torch.zeros(9, 4)) == {"features/rank": 0, "features/scale": 0}


@pytest.mark.parametrize(
    ("fault", "message"), [("nan", "phi or its loss became NaN"), ("raise", "the lens cracked")]
)
def test_a_faulty_kind_stops_the_run_with_its_cause(fault, message):
    with pytest.raises(SfdistError, match=message):
        learn(*start("toys:FaultyFeatures", f"features.kwargs.fault={fault}"), blocks=1)


def test_without_rewards_z_is_often_a_goal_and_for_some_rows_a_near_one(monkeypatch):
    ring = "env.id=toys:Ring-v0", "features.dim=12", "features.warmup_steps=0", "learner.z_spread=0"
    learner, replay = start("laplacian", *ring)
    learn(learner, replay, blocks=5)
    objective, drawn = learner.objectives["psi"], []
    draw = objective._draw_z
    monkeypatch.setattr(objective, "_draw_z", lambda b: drawn.append(draw(b)) or drawn[-1])
    monkeypatch.setattr(learner.objectives["features"], "gradients", lambda _: iter(()))
    learner.train(rows := replay.sample(6400))
    agent, _ = learn(learner, replay, blocks=0)
    cosines = drawn[0].numpy() @ np.array([agent.goal_task(cell) for cell in range(12)]).T
    is_goal, is_own = cosines.max(1) > 0.999, cosines.argmax(1) == rows.obs["leaf0"]
    assert is_goal.mean() == pytest.approx(0.5, abs=0.03)
    assert is_own[::4][is_goal[::4]].mean() > 0.7
    assert is_own[1::4][is_goal[1::4]].mean() == pytest.approx(1 / 12, abs=0.05)
