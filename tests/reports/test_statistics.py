import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sfdist.reports.ranking import aligned, interquartile_mean, interval


def test_the_mean_leaves_out_a_quarter_at_each_end():
    assert interquartile_mean([1000, 4, 1, 2, 6, -50, 3, 5]) == 3.5


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=20))
def test_it_is_scipys_trimmed_mean(values):
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-9)


def test_the_interval_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(1).normal(size=20)
    truth = stats.bootstrap(
        [values], lambda drawn, axis: stats.trim_mean(drawn, 0.25, axis), method="percentile", rng=0
    )
    assert interval(values) == pytest.approx(truth.confidence_interval, abs=0.04)


def test_curves_are_averaged_only_where_every_seed_has_been():
    steps, values = aligned([np.array([[0, 10, 20], [0, 1, 9]]), np.array([[5, 15], [2, 4]])])
    assert steps.tolist() == [5, 10, 15]
    assert values.tolist() == [[0.5, 1, 5], [2, 3, 4]]
