import pickle

import numpy as np
import pytest

from sfdist.data.fronts import front_metrics, non_dominated

NAMES = "cardinality", "expected_utility", "sparsity", "max_utility_loss", "hypervolume"
# From morl_baselines.common.performance_indicators 1.3.0, on the same random points.
OF_MORL_BASELINES = [
    (2, 3, 1.75259142, 1.97182521, 0.944529057, 10.8908584),
    (3, 11, 1.55484148, 1.05138065, 0.76440378, 23.3706936),
    (5, 18, 1.17190584, 0.383028321, 0.672485936, 83.5152264),
]


def test_a_front_by_hand():
    front = non_dominated(np.array([[3.0, 0], [1, 2], [1, 2], [1, 1], [0, 2]]))
    assert front.tolist() == [[1, 2], [3, 0]]
    found = front_metrics(
        front, np.array([[2.0, 0], [1, 3]]), np.array([6.0, 11]), np.array([0, -1])
    )
    assert [found[f"eval/{name}"] for name in NAMES] == [2, (3 + 7 / 4) / 2, 8, 1, 5]


@pytest.mark.parametrize("case", OF_MORL_BASELINES)
def test_the_metrics_are_those_of_morl_baselines(case):
    dim, *expected = case
    rng = np.random.default_rng(dim)
    points, weights = rng.normal(size=(30, dim)), rng.dirichlet(np.ones(dim), 20)
    optima = (weights @ (points + rng.random((30, dim))).T).max(1)
    found = front_metrics(non_dominated(points), weights, optima, np.full(dim, -1.5))
    assert [found[f"eval/{name}"] for name in NAMES] == pytest.approx(expected)


def test_a_front_that_came_from_another_process_is_left_as_it_was():
    front = non_dominated(pickle.loads(pickle.dumps(np.array([[0.5, 0]]))))
    for _ in range(2):
        found = front_metrics(front, np.eye(2), np.array([0.5, 0.5]), np.array([-1.0, -1]))
        assert [found[f"eval/{name}"] for name in NAMES] == [1, 0.25, 0, 0.5, 1.5]
