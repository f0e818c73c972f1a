import learners
import numpy as np
import pytest

from sfdist.base.errors import SfdistError


def learn(*settings, device="cpu"):
    """Train on a random policy's steps."""
    learner, _ = learners.start(*settings, device=device)
    for _ in range(learner.method.schedule.total_updates // 10):
        learner.train(10)
    return learners.agent_of(learner)


@pytest.mark.parametrize("device", learners.DEVICES)
@pytest.mark.parametrize(
    ("ending", "steps_counted"),
    [
        ("env.kwargs={terminated: true}", 1),
        ("env.kwargs={terminated: true, truncated: true}", 1),
        ("env.kwargs={truncated: true}", 2),  # 1 / (1 - gamma)
        ("env.max_episode_steps=1", 2),
    ],
)
def test_only_termination_stops_the_bootstrap(ending, steps_counted, device):
    agent = learn("env.id=toys:OneState-v0", ending, device=device)
    expected = steps_counted * np.array([[1, -1], [1, -1]])
    np.testing.assert_allclose(agent.successor_features(0, [1, 0]), expected, rtol=0.03)


def test_components_of_very_different_size_are_each_learned():
    agent = learn("env.id=toys:OneState-v0", "env.kwargs.pay=[1e-4, 1e4, 0]")
    expected = [[2e-4, 2e4, 0]] * 2
    np.testing.assert_allclose(
        agent.successor_features(0, [1, 1, 1]), expected, rtol=0.03, atol=1e-9
    )


def test_psi_follows_the_policy_of_z():
    agent = learn("total_steps=8000")
    # From the middle, the wanted end is two steps away, or four after a step the wrong way.
    np.testing.assert_allclose(
        agent.successor_features(0, [1, 0]), [[0.5, 0], [0.125, 0]], atol=0.04
    )
    np.testing.assert_allclose(
        agent.successor_features(0, [0, 1]), [[0, 0.125], [0, 0.5]], atol=0.04
    )


def test_a_loss_that_is_not_finite_stops_training():
    with pytest.raises(SfdistError, match=r"NaN or infinite at update 1. A cumulant of 1e\+30"):
        learn("env.id=toys:Faulty-v0", "env.kwargs.fault=huge")


@pytest.mark.parametrize("name", ["usfa", "model", "fb with actor", "td_jepa", "rnd", "support"])
def test_every_rate_follows_the_batch(name, tmp_path):
    def rates(reference):
        settings = (
            *learners.settings_of(name, tmp_path),
            f"learner.reference_batch_size={reference}",
        )
        methods = learners.start(*settings)[0].methods.values()
        copies = [copy.rate for method in methods for copy in method.slow_copies]
        return np.array([step.rate for m in methods for step in m.steps]), np.array(copies)

    (usual, usual_targets), (scaled, targets) = rates("null"), rates(16)  # a fourth of the batch
    assert scaled == pytest.approx(2 * usual)
    if name != "rnd":  # whose targets move only in some updates
        assert 1 - targets == pytest.approx((1 - usual_targets) ** 4)
