import numpy as np
import pytest

from sfdist.config.schema import EnvConfig
from sfdist.envs.factory import EnvFactory
from sfdist.envs.optima import optimal_returns


def optima(tasks, gamma=0.5, **settings):
    return optimal_returns(EnvFactory(EnvConfig(**settings)), gamma, np.array(tasks, float))


def test_a_front_serves_only_tasks_without_a_negative_weight():
    np.testing.assert_equal(optima([[1, 4], [-1, -2]], id="toys:Fork-v0"), [2, np.nan])


def test_deep_sea_treasure_by_hand():
    # All for time: dive at once. All for treasure: 23.7 after 19 steps.
    found = optima([[0, 1], [1, 0]], gamma=0.99, id="deep-sea-treasure-v0")
    np.testing.assert_allclose(found, [-1, 23.7 * 0.99**18], rtol=1e-6)


def test_a_front_is_not_trusted_under_a_limit_that_was_never_registered():
    assert np.isnan(optima([[1] * 6], id="fruit-tree-v0", max_episode_steps=3)).all()


def test_four_room_respects_the_time_limit():
    # The nearest item, of the second kind, is eight steps away.
    assert optima([[0, 1, 0]], max_episode_steps=8) == pytest.approx(0.5**7)
    assert optima([[0, 1, 0]], max_episode_steps=7) == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"id": "toys:Fork-v0", "max_episode_steps": 1},
        {"id": "toys:Scalar-v0", "cumulants": "info:parts"},
        {"id": "toys:DoubledFork-v0"},
        {"id": "toys:Counter-v0"},
    ],
)
def test_a_doubtful_optimum_is_unknown(settings):
    assert np.isnan(optima([[1, 1]], **settings)).all()
