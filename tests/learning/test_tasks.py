import numpy as np
import pytest
from scipy import stats

from sfdist.agent.policy import unit
from sfdist.config.schema import TasksConfig
from sfdist.learning.tasks import TaskSampler, relabel


def draw(count, dim, **settings):
    return TaskSampler(TasksConfig(**settings), dim).sample(np.random.default_rng(0), count)


def test_the_sphere_is_uniform():
    tasks = draw(5000, 3, kind="sphere")
    np.testing.assert_allclose(np.linalg.norm(tasks, axis=1), 1, rtol=1e-6)
    assert stats.kstest(tasks[:, 0], stats.uniform(-1, 2).cdf).pvalue > 0.01  # Archimedes


def test_the_simplex_is_uniform():
    tasks = draw(5000, 3, kind="simplex")
    np.testing.assert_allclose(tasks.sum(1), 1, rtol=1e-6)
    assert stats.kstest(tasks[:, 0], stats.beta(1, 2).cdf).pvalue > 0.01


def test_fixed_tasks_are_the_list_or_else_the_axes():
    assert set(map(tuple, draw(50, 2, kind="fixed", fixed=[[2, 1], [0, -1]]))) == {(2, 1), (0, -1)}
    assert set(map(tuple, draw(50, 2, kind="fixed"))) == {(1, 0), (0, 1)}


def test_half_of_the_relabelled_z_are_near_the_task_played():
    sampler = TaskSampler(TasksConfig(kind="fixed", fixed=[[0, 5]]), 2)
    z = relabel(np.tile(np.float32([-7, 0]), (4000, 1)), sampler, 0.1, np.random.default_rng(0))
    is_near = z[:, 0] < -0.8
    assert is_near.mean() == pytest.approx(0.5, abs=0.03)
    assert z[is_near, 1].std() == pytest.approx(0.1, rel=0.1)
    assert (z[~is_near] == [0, 1]).all()


def test_on_the_simplex_a_z_is_reflected_so_as_never_to_seek_a_cost():
    sampler, played = TaskSampler(TasksConfig(kind="simplex"), 2), np.float32([[1, 0]] * 1000)
    z = relabel(played, sampler, 0.3, np.random.default_rng(0), sampler.is_never_negative)
    assert (z > 0).all()


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_unit_at_any_scale(scale):
    np.testing.assert_allclose(unit(scale * np.array([[3, -4], [0, 0]])), [[0.6, -0.8], [0, 0]])
