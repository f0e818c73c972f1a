"""The kernels against the modules and autograd."""

import copy

import numpy as np
import pytest
import runs
import torch
from gymnasium import spaces

from sfdist.agent import losses
from sfdist.agent.batch import Batch
from sfdist.agent.fused import FusedPsi
from sfdist.agent.networks import PsiNetwork, to_tensors
from sfdist.config.schema import NetworkConfig
from sfdist.data.spaces import ObservationLayout
from sfdist.data.transitions import EnvSpec

SPACES = {
    "index": spaces.Discrete(9, start=-2),
    "some coded": spaces.MultiDiscrete([2, 5, 2, 7]),
    "few floats": spaces.Box(-1, 1, (3,)),
    "many floats": spaces.Box(-1, 1, (20,)),
    "grid": spaces.Box(0, 3, (5, 5), np.uint8),
    "parts": spaces.Dict(place=spaces.Discrete(4), speed=spaces.Box(-1, 1, (2,))),
}
SHAPES = [([37], 1, 1), ([48, 33], 4, 3), ([8, 70, 16], 2, 11)]  # hidden, actions, d
LOSS_WEIGHTS = torch.tensor([1.0, 5.0, 0])


def case(space, hidden, actions, dim, rows):
    """A network with no weight at its first value, and rows for it."""
    torch.manual_seed(0)
    space.seed(0)
    layout = ObservationLayout(space)
    env = EnvSpec(layout, actions, first_action=0, num_cumulants=dim)
    network = PsiNetwork(env, dim, NetworkConfig(hidden=hidden))
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.2 * torch.randn_like(weight)
    network.scale.copy_(torch.logspace(-2, 1, dim))
    obs = to_tensors(layout.pack([space.sample() for _ in range(rows)]))
    z = torch.nn.functional.normalize(torch.randn(rows, dim))
    z[0] = 0  # the task with no reward
    batch = Batch(obs, torch.randint(actions, (rows,)), z, obs, torch.zeros(rows, dtype=bool))
    return network.eval(), batch, z, torch.randn(rows, dim) * network.scale


def assert_close(found, wanted):
    assert (found - wanted).norm() <= 1e-4 * wanted.norm() + 1e-6


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("space", SPACES)
def test_each_batchs_figures_and_gradients_are_autograds(space, shape):
    network, batch, z, target = case(SPACES[space], *shape, rows=101)
    plain = copy.deepcopy(network)
    batches = FusedPsi(network, torch.float32).gradients(z, z, target, batch, 3, LOSS_WEIGHTS)
    for start, figures in zip(range(3), batches, strict=True):
        i = slice(start, None, 3)
        psi = losses.of_action(plain(batch[i].obs, z[i, None])[:, 0], batch.action[i])
        wanted = torch.stack(
            [*losses.td_losses(psi, target[i], z[i], plain.scale), (psi * z[i]).sum(1).mean()]
        )
        wanted.backward(LOSS_WEIGHTS)
        torch.testing.assert_close(figures, wanted, rtol=1e-4, atol=1e-5)
        for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
            if theirs.numel():
                assert_close(ours.grad, theirs.grad)
            ours.grad = theirs.grad = None


@pytest.mark.parametrize("space", SPACES)
def test_psi_of_more_rows_than_fit_the_cache_is_the_modules(space):
    network, batch, z, _ = case(SPACES[space], [512, 20], 4, 3, rows=300)
    found = FusedPsi(network, torch.float32).psi(batch.obs, z)
    assert_close(found, network(batch.obs, z[:, None])[:, 0])


def test_a_nan_in_the_first_layer_reaches_the_loss():
    network, batch, z, target = case(SPACES["index"], [32, 32], 2, 2, rows=8)
    network.z_shift.weight.data[0, 0] = torch.nan
    (figures,) = FusedPsi(network, torch.float32).gradients(z, z, target, batch, 1, LOSS_WEIGHTS)
    assert figures.isnan().all()


@pytest.mark.slow
def test_the_kernels_compile_past_a_damaged_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    runs.python("-c", "import sfdist.agent.kernels")
    emptied, garbled, *_ = tmp_path.rglob("*.nbi")
    emptied.write_bytes(b"")
    garbled.write_bytes(bytes(100))
    code, output = runs.python("-c", "import sfdist.agent.kernels")
    assert code == 0, output


@pytest.mark.slow
def test_the_kernels_compile_with_nowhere_to_cache_them(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    code, output = runs.python("-c", "import sfdist.agent.kernels")
    assert code == 0, output
