import numpy as np
import pytest

from sfdist.config.schema import EnvConfig
from sfdist.envs.factory import EnvFactory
from sfdist.envs.optima import task_optima


def optima(tasks, gamma=0.5, **settings):
    factory, seeds = EnvFactory(EnvConfig(**settings), takes_scalar=True), [[0, 1, 2]] * len(tasks)
    return task_optima(factory, gamma, np.array(tasks, float), lambda: seeds).values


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


def test_resource_gathering_is_solved_at_any_discount():
    # Where the enemies cost too much, the gem alone is ten steps there and back.
    assert optima([[100, 0, 1]], gamma=0.99, id="resource-gathering-v0") == pytest.approx(0.99**9)
    # Both, in the 18 steps that pass no enemy. The environment's own front gives 0.701.
    both = optima([[0.1, 0.45, 0.45]], gamma=0.99, id="resource-gathering-v0")
    assert both == pytest.approx(0.9 * 0.99**17)


def test_a_transition_table_is_solved_by_hand():
    calm = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
    assert optima([[1]], **calm) == pytest.approx(0.5**5)
    assert optima([[1]], id="hidden:ShortLake-v0") == 0  # its own wrapper allows a step too few
    assert optima([[1]], gamma=1, id="CliffWalking-v1") == -13
    # With no distribution of first states, over those of the episodes: 0, 1 and 0.
    assert optima([[1, 0]], id="hidden:Tabled-v0") == pytest.approx((1 + 3 + 1) / 3)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"id": "hidden:Tabled-v0", "kwargs": {"cheats": True}}, "steps differ from its table"),
        ({"id": "FrozenLake-v1", "kwargs": {"map_name": None}}, "each copy has another table"),
        ({"id": "Taxi-v3", "kwargs": {"fickle_passenger": True}}, "leaves out fickle_passenger"),
        ({"id": "hidden:RichLake-v0"}, "overrides the step"),
        ({"id": "hidden:ShortTreasure-v0"}, "episodes of 100 steps or more, not of 4"),
        ({"id": "toys:DoubledFork-v0"}, "the wrapper TransformReward"),
        ({"id": "CartPole-v1"}, "no method pareto_front(gamma) and no transition table P"),
    ],
)
def test_an_unknown_optimum_says_why(settings, why):
    factory = EnvFactory(EnvConfig(**settings), takes_scalar=True)
    found = task_optima(factory, 0.5, np.ones((1, 2)), lambda: [[0]])
    assert (np.isnan(found.values).all(), why in found.gap) == (True, True)
