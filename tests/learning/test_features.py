from dataclasses import fields, replace

import learners
import numpy as np
import pytest
import runs
import torch

from sfdist.base.errors import SfdistError
from sfdist.data.feed import Feed
from sfdist.learning.metrics import spread
from sfdist.methods.features import chances

KINDS = ["reward", "model", "laplacian", "hilp"]
USFA = "method.kind=sfdist.methods.usfa:Usfa"  # beside which every kind follows its own loss


def start(kind, *settings, device="cpu"):
    """A learner, and the replay of a random policy."""
    return learners.start(f"features.kind={kind}", USFA, *settings, steps=1000, device=device)


def learn(learner, blocks):
    metrics = [learner.train(10) for _ in range(blocks)]
    return learners.agent_of(learner), metrics


def part(learner, prefix):
    return {k: v for k, v in learner.model.weights().items() if k.startswith(prefix)}


def same(first, second):
    assert first
    return all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("kind", KINDS)
def test_no_gradient_of_psi_reaches_phi(kind):
    """Whatever psi's loss is, phi ends bit for bit the same."""
    both = []
    for settings in ([], ["learner.value_loss_weight=500", "learner.learning_rate=0.05"]):
        both.append(start(kind, "features.warmup_steps=0", *settings)[0])
        learn(both[-1], blocks=3)
    assert same(*(part(learner, "features") for learner in both))
    assert not same(*(part(learner, "psi") for learner in both))


@pytest.mark.parametrize("kind", KINDS)
def test_the_cumulants_matter_only_through_the_played_reward(kind):
    """The task weighs the first cumulant alone. Without rewards, neither may matter."""
    fixed, seen = ("tasks.kind=fixed", "tasks.fixed=[[1, 0]]"), []
    replay, feeds = start(kind, *fixed)[1], (Feed("cpu"), Feed("cpu"))
    learner, twin = map(runs.plan(f"features.kind={kind}", USFA, *fixed).learner, feeds)
    loss = learner.model.features.kind.loss
    learner.model.features.kind.loss = lambda batch: seen.append(batch) or loss(batch)
    for _ in range(4):
        rows = replay.sample(11 * 64)
        hidden = slice(1, None) if kind in ("reward", "model") else slice(None)
        spoiled = rows.cumulants.clone()
        spoiled[:, hidden].normal_()
        feeds[0].put(rows)
        feeds[1].put(replace(rows, cumulants=spoiled, phi=spoiled))
        learner.train(10)
        twin.train(10)
    assert same(learner.model.weights(), twin.model.weights())
    assert "cumulants" not in {field.name for field in fields(seen[0])}


@pytest.mark.parametrize("device", learners.DEVICES)
@pytest.mark.parametrize("kind", ["reward", "model"])
def test_phi_becomes_the_cumulants_up_to_one_scale(kind, device):
    agent, _ = learn(start(kind, "features.warmup_steps=1900", device=device)[0], blocks=50)
    phi = np.array([agent.features(*step) for step in [(-1, 7, -2), (1, 8, 2), (0, 8, 1)]])
    np.testing.assert_allclose(phi / phi[0, 0], [[1, 0], [0, 1], [0, 0]], atol=0.1)


def test_balancing_leaves_a_random_reward_at_its_mean():
    agent, _ = learn(start("reward", "env.id=toys:Raffle-v0", "features.warmup_steps=1900")[0], 50)
    rare, sure = agent.features(0, 0, 0)[0], agent.features(1, 0, 0)[0]
    assert rare / sure == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("device", learners.DEVICES)
@pytest.mark.parametrize("kind", ["laplacian", "hilp"])
def test_features_without_rewards_are_white(kind, device):
    learner, replay = start(kind, "features.dim=3", "features.warmup_steps=1900", device=device)
    _, metrics = learn(learner, blocks=50)
    phi = learner.model.cpu().phi(replay.peek(5000, np.random.default_rng(0)))
    # Within a factor of two, as the whitening trails a phi that still moves.
    np.testing.assert_allclose(np.log2(np.linalg.eigvalsh(phi.T @ phi / len(phi))), 0, atol=1)
    assert metrics[-1]["features/rank"] == 3


def test_laplacian_features_span_the_smoothest_eigenvectors():
    ring = ("env.id=toys:Ring-v0", "features.dim=3", "features.warmup_steps=1900")
    agent, _ = learn(start("laplacian", *ring)[0], blocks=50)
    phi, angle = np.array([agent.features(0, 0, s) for s in range(12)]), np.arange(12) * np.pi / 6
    truth = np.column_stack([np.ones(12), np.cos(angle), np.sin(angle)])
    fitted = phi @ np.linalg.lstsq(phi, truth)[0]
    assert np.square(fitted - truth).sum() < 0.05 * np.square(truth).sum()


def test_hilp_distances_grow_with_the_steps_between():
    learner, _ = start("hilp", "env.id=toys:Ring-v0", "gamma=0.9", "features.warmup_steps=1900")
    learn(learner, blocks=50)
    f = learner.model.features.kind.states([torch.arange(12)]).detach()
    distances = [(f - f.roll(steps, 0)).norm(dim=1).mean().item() for steps in (1, 2, 3, 5)]
    assert distances == sorted(distances)
    assert distances[0] == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("kind", ["reward", "laplacian"])
def test_psi_waits_for_the_warm_up_and_phi_stops_at_the_freeze(kind):
    learner, _ = start(kind, "features.warmup_steps=80", "features.freeze_after_steps=160")
    changes = []
    for _ in range(6):  # of 40 steps each
        agent, _ = learn(learner, blocks=0)
        before = part(learner, "psi"), agent.features(0, 7, -1)
        agent, _ = learn(learner, blocks=1)
        phi_moved = (agent.features(0, 7, -1) != before[1]).any()
        changes.append((not same(before[0], part(learner, "psi")), phi_moved))
    assert changes == 2 * [(False, True)] + 2 * [(True, True)] + 2 * [(True, False)]


def test_with_fewer_features_than_weights_the_map_from_task_to_w_is_learned():
    """The reward is task . (1, -1), so one feature is enough, and w must follow that sign."""
    one = ("env.id=toys:OneState-v0", "features.dim=1", "features.warmup_steps=1900")
    learner, _ = start("reward", *one, "features.learning_rate=0.01")
    agent, _ = learn(learner, blocks=50)
    w = learner.model.features.directions(torch.tensor([[0.6, 0.8], [0.8, 0.6]]))
    assert (w[:, 0].detach().numpy() * agent.features(0, 0, 0) > 0).tolist() == [False, True]


def test_rows_are_drawn_half_by_being_rewarded_or_not_and_half_by_their_error():
    found = chances(torch.tensor([2.0, 0, 0]).double(), fitted=torch.tensor([1.0, 3, 0]).double())
    np.testing.assert_allclose(found, [(1 / 2 + 1 / 4) / 2, (1 / 4 + 3 / 4) / 2, 1 / 8])


def test_a_collapse_shows_in_the_rank():
    assert spread(torch.eye(4) * 2) == {"features/rank": 4, "features/scale": 1}
    assert spread(torch.ones(9, 4))["features/rank"] == 1
    assert spread(torch.zeros(9, 4)) == {"features/rank": 0, "features/scale": 0}


@pytest.mark.parametrize(
    ("fault", "message"), [("nan", "phi became NaN"), ("raise", "the lens cracked")]
)
def test_a_faulty_kind_stops_the_run_with_its_cause(fault, message):
    with pytest.raises(SfdistError, match=message):
        learn(start("toys:FaultyFeatures", f"features.kwargs.fault={fault}")[0], blocks=1)


def test_without_rewards_z_is_often_a_goal_and_for_some_rows_a_near_one():
    ring = "env.id=toys:Ring-v0", "features.dim=12", "features.warmup_steps=0", "learner.z_spread=0"
    learner, replay = start("laplacian", *ring)
    learn(learner, blocks=5)
    agent, _ = learn(learner, blocks=0)
    torch.manual_seed(0)
    rows = replay.sample(6400)
    with torch.no_grad():
        learner.method.before_block(range(50, 60))
        z = learner.method.draw_z(replace(rows, phi=learner.model.features(rows)))
    cosines = z.numpy() @ np.array([agent.goal_task(cell) for cell in range(12)]).T
    is_goal, is_own = cosines.max(1) > 0.999, cosines.argmax(1) == rows.obs[0].numpy()
    assert is_goal.mean() == pytest.approx(0.5, abs=0.03)
    assert is_own[:1600][is_goal[:1600]].mean() > 0.7
    assert is_own[1600:][is_goal[1600:]].mean() == pytest.approx(1 / 12, abs=0.05)
