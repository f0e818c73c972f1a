import numpy as np
import pytest
import torch
from scipy import stats

from sfdist.agent.policy import unit
from sfdist.config.schema import TasksConfig
from sfdist.learning.tasks import TaskDraws, TaskSampler, relabel, unit_rows


def on_the_host(count, dim, **settings):
    return TaskSampler(TasksConfig(**settings), dim).sample(np.random.default_rng(0), count)


def on_the_device(count, dim, **settings):
    torch.manual_seed(0)
    draws = TaskDraws(TaskSampler(TasksConfig(**settings), dim))
    draws.renew(np.random.default_rng(0))
    return draws(count).numpy()


@pytest.mark.parametrize("draw", [on_the_host, on_the_device])
def test_the_sphere_is_uniform(draw):
    tasks = draw(5000, 3, kind="sphere")
    np.testing.assert_allclose(np.linalg.norm(tasks, axis=1), 1, rtol=1e-6)
    assert stats.kstest(tasks[:, 0], stats.uniform(-1, 2).cdf).pvalue > 0.01  # Archimedes


def test_the_simplex_is_uniform():
    tasks, directions = (draw(5000, 3, kind="simplex") for draw in (on_the_host, on_the_device))
    np.testing.assert_allclose(tasks.sum(1), 1, rtol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1, rtol=1e-6)
    for first in tasks[:, 0], directions[:, 0] / directions.sum(1):
        assert stats.kstest(first, stats.beta(1, 2).cdf).pvalue > 0.01


def test_fixed_tasks_are_the_list_or_else_the_axes():
    listed = {"kind": "fixed", "fixed": [[2, 1], [0, -1]]}
    assert set(map(tuple, on_the_host(50, 2, **listed))) == {(2, 1), (0, -1)}
    assert set(map(tuple, on_the_host(50, 2, kind="fixed"))) == {(1, 0), (0, 1)}
    found = np.unique(on_the_device(50, 2, **listed), axis=0)
    np.testing.assert_allclose(found, [[0, -1], [2 / 5**0.5, 1 / 5**0.5]], rtol=1e-6)


def test_a_users_tasks_are_drawn_on_the_device_as_on_the_host():
    cone = {"kind": "toys:Cone", "kwargs": {"width": 0.2}}
    ours, theirs = on_the_device(1000, 2, **cone), unit(on_the_host(9000, 2, **cone))
    assert stats.ks_2samp(ours[:, 1], theirs[:, 1]).pvalue > 0.01


def test_half_of_the_relabelled_z_are_near_the_task_played():
    torch.manual_seed(0)
    played, anywhere = torch.tensor([[-7.0, 0]] * 4000), torch.tensor([[0.0, 1]] * 4000)
    z = relabel(played, anywhere, 0.1, reflects=False).numpy()
    is_near = z[:, 0] < -0.8
    assert is_near.mean() == pytest.approx(0.5, abs=0.03)
    assert z[is_near, 1].std() == pytest.approx(0.1, rel=0.1)
    assert (z[~is_near] == [0, 1]).all()


def test_on_the_simplex_a_z_is_reflected_so_as_never_to_seek_a_cost():
    anywhere = torch.tensor(on_the_device(1000, 2, kind="simplex"))
    played = torch.tensor([[1.0, 0]] * 1000)
    assert (relabel(played, anywhere, 0.3, reflects=True) > 0).all()
    assert (relabel(-played, anywhere, 0.3, reflects=True) < 0).any()  # unless one was played


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_unit_at_any_scale(scale):
    np.testing.assert_allclose(unit(scale * np.array([[3, -4], [0, 0]])), [[0.6, -0.8], [0, 0]])


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_unit_rows_at_any_scale_of_a_float32(scale):
    found = unit_rows(scale * torch.tensor([[3.0, -4], [0, 0]]))
    torch.testing.assert_close(found, torch.tensor([[0.6, -0.8], [0, 0]]))
