import numpy as np
import pytest
from scipy import stats

from sfdist.config.distributions import Parameter


def draws(count=2000, **given):
    rng, parameter = np.random.default_rng(0), Parameter(**given)
    return [parameter.draw(rng) for _ in range(count)]


@pytest.mark.parametrize(
    ("given", "truth"),
    [
        ({"min": 1, "max": 3.0}, stats.uniform(1, 2)),
        ({"distribution": "log_uniform_values", "min": 1e-4, "max": 1}, stats.loguniform(1e-4, 1)),
        ({"distribution": "log_uniform", "min": -2, "max": 1}, stats.loguniform(np.e**-2, np.e)),
        (
            {"distribution": "inv_log_uniform", "min": -2, "max": 1},
            stats.loguniform(1 / np.e, np.e**2),
        ),
        ({"distribution": "inv_log_uniform_values", "min": 2, "max": 9}, stats.loguniform(2, 9)),
        ({"distribution": "normal", "mu": 3, "sigma": 2}, stats.norm(3, 2)),
        ({"distribution": "log_normal", "mu": 1, "sigma": 0.5}, stats.lognorm(0.5, scale=np.e)),
        ({"distribution": "beta", "a": 2, "b": 5}, stats.beta(2, 5)),
    ],
)
def test_draws_follow_their_distribution(given, truth):
    assert stats.kstest(draws(**given), truth.cdf).pvalue > 0.01


def test_whole_ends_mean_integers_and_both_are_drawn():
    found = draws(min="1", max=3)
    assert set(found) == {1, 2, 3}
    assert {type(value) for value in found} == {int}


def test_quantised_values_are_as_one_would_type_them():
    tenths = {"distribution": "q_uniform", "min": 0.1, "max": 0.4, "q": 0.1}
    assert set(draws(**tenths)) == {0.1, 0.2, 0.3, 0.4}
    assert Parameter(**tenths).grid() == [0.1, 0.2, 0.3, 0.4]
    assert set(draws(distribution="q_log_uniform_values", min=32, max=96, q=32)) == {32, 64, 96}


@pytest.mark.parametrize(
    ("low", "high", "q", "values"),
    [(0.1, 0.6, 0.2, [0.1, 0.3, 0.5]), (48, 112, 32, [48, 80, 112]), (-0.3, 0, 0.3, [-0.3, 0])],
)
def test_a_grid_steps_from_its_min_and_stays_in_its_range(low, high, q, values):
    assert Parameter(distribution="q_uniform", min=low, max=high, q=q).grid() == values


def test_probabilities_weigh_values_that_may_be_lists():
    found = draws(values=[[8], [8, 8]], probabilities=[0.8, 0.2])
    assert found.count([8]) / len(found) == pytest.approx(0.8, abs=0.03)


def test_a_shortened_draw_stays_in_its_range():
    assert all(0.9999991 <= value <= 0.9999999 for value in draws(min=0.9999991, max=0.9999999))
