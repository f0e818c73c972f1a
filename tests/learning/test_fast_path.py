"""Kernels, bf16 and compilation against plain eager fp32."""

import numpy as np
import pytest
import runs
import torch

from sfdist.data.tensors import to_tensors
from sfdist.learning import fast_path, fused

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))]


def after_some_updates(device, *settings):
    """The losses, and psi. The last batch is short, which a compiled path must also take."""
    config = runs.small("env.id=four-room-v0", "learner.optimiser=adam", *settings)
    # Else the kernels would take the inputs' moments four batches at a time.
    plan = runs.Plan.check(config, changes={"psi": {"updates_per_target_pass": 1}})
    replay, learner = plan.shard(0), plan.learner(device)
    replay.add(plan.collector(0).collect(1000)[0])
    metrics = [learner.train(replay.sample(rows)) for rows in (1024, 1024, 160)]
    obs, z = to_tensors(replay.sample(50).obs), torch.eye(3).expand(50, 3, 3)
    psi = learner.model.cpu().eval().psi(obs, z).detach().numpy()
    return [row["learner/vector_loss"] for row in metrics], psi


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("setting", "tolerance"),
    [
        ("learner.precision=fp32", 1e-3),
        ("learner.precision=bf16", 0.05),
        pytest.param("learner.compile=true", 1e-3, marks=pytest.mark.slow),
    ],
)
def test_the_fast_path_learns_what_the_plain_one_does(monkeypatch, device, setting, tolerance):
    plain = "learner.precision=fp32", "learner.compile=false"
    with monkeypatch.context() as patch:
        patch.setattr(fused, "FusedPasses", fast_path.Passes)
        losses, psi = after_some_updates("cpu", *plain)
    others = [each for each in plain if each.split("=")[0] not in setting]
    fast_losses, fast_psi = after_some_updates(device, setting, *others)
    np.testing.assert_allclose(fast_losses, losses, rtol=tolerance)
    assert np.linalg.norm(fast_psi - psi) < tolerance * np.linalg.norm(psi)
