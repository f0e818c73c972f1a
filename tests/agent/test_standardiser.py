import numpy as np
import pytest
import runs
import torch
from hypothesis import given
from hypothesis import strategies as st

import sfdist
from sfdist.nets.standardiser import Standardiser, observing


def trained(batches):
    standardise = Standardiser(1)
    with observing(standardise):
        for batch in batches:
            standardise(torch.tensor(batch)[:, None])
    return standardise


@given(st.integers(0, 999), st.sampled_from([1e-12, 1, 1e30]), st.sampled_from([0, 1e9]))
def test_outliers_leave_the_moments_of_the_rest(seed, unit, offset):
    rng = np.random.default_rng(seed)
    values = offset + rng.normal(size=(40, 256))
    values[rng.random(values.shape) < 0.02] *= 1e7
    values[0, :60] = 1e15 * rng.normal(size=60)  # before anything is known
    probes = torch.tensor(unit * (offset + np.array([[-1.0], [1], [1e9]])))
    low, high, far = trained(unit * values)(probes)[:, 0]
    np.testing.assert_allclose([low, high], [-1, 1], atol=0.85)
    assert 5 <= far <= 10


@pytest.mark.parametrize("draw", ["normal", "exponential", "uniform", "flag"])
def test_clean_values_keep_their_exact_moments(draw):
    rng = np.random.default_rng(0)
    shape = 30, 256
    values = 1.0 * (rng.random(shape) < 0.01) if draw == "flag" else getattr(rng, draw)(size=shape)
    found = trained(values)
    assert (found.mean.item(), found.variance.item()) == pytest.approx(
        (values.mean(), values.var())
    )


def test_rare_readings_over_faint_noise_stay_apart():
    rng = np.random.default_rng(0)
    values = rng.choice([0, 1, 3], (30, 256), p=[0.96, 0.02, 0.02]) + rng.normal(0, 1e-3, (30, 256))
    assert (
        trained(values)(torch.tensor([[0.0], [1], [3]], dtype=torch.float64)).diff(dim=0) > 2
    ).all()


def test_a_constant_is_zero_and_not_its_rounding_blown_up():
    assert trained(np.full((9, 77), 0.1))(torch.tensor([[0.1]], dtype=torch.float64)) == 0


@pytest.mark.parametrize(
    "reading",
    ["sentinel", *runs.slow("spikes", "largest", "sentinels", "byte", "offset", "stamp", "tiny")],
)
def test_a_disguised_lamp_is_read(tmp_path, reading):
    lamp = "env.id=hidden:Lamp-v0", f"env.kwargs.reading={reading}", "tasks.kind=simplex"
    tests = "evaluation.tasks=[[1, 0], [0, 1]]", "evaluation.episodes=10", "total_steps=800"
    summary = sfdist.train(runs.small(*lamp, *tests, f"run_dir={tmp_path}")).summary
    assert summary["eval/score"] > 0.97  # blind, it would be a half
