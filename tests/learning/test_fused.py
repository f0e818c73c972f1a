"""The kernels against the modules and autograd."""

import copy

import numpy as np
import pytest
import runs
import torch
from gymnasium import spaces

from sfdist.nets.psi import PsiNetwork
from sfdist.config.schema import NetworkConfig
from sfdist.data.actions import DiscreteActions
from sfdist.data.observations import ObservationLayout
from sfdist.data.tensors import to_tensors
from sfdist.data.transitions import EnvSpec
from sfdist.learning.fast_path import Passes, passes_for
from sfdist.learning.fused import FusedPasses

SPACES = {
    "index": spaces.Discrete(9, start=-2),
    "some coded": spaces.MultiDiscrete([2, 5, 2, 7]),
    "few floats": spaces.Box(-1, 1, (3,)),
    "many floats": spaces.Box(-1, 1, (20,)),
    "grid": spaces.Box(0, 3, (5, 5), np.uint8),
    "parts": spaces.Dict(place=spaces.Discrete(4), speed=spaces.Box(-1, 1, (2,))),
}
SHAPES = [([37], 1, 1), ([48, 33], 4, 3), ([8, 70, 16], 2, 11)]  # hidden, actions, d


def case(space, hidden, actions, dim, rows):
    """A network with no weight at its first value, and rows for it."""
    torch.manual_seed(0)
    space.seed(0)
    layout = ObservationLayout(space)
    env = EnvSpec(layout, DiscreteActions(actions), num_cumulants=dim)
    network = PsiNetwork(env, dim, dim, NetworkConfig(hidden=hidden))
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.2 * torch.randn_like(weight)
    network.scale.copy_(torch.logspace(-2, 1, dim))
    obs = to_tensors(layout.pack([space.sample() for _ in range(rows)]))
    z = torch.nn.functional.normalize(torch.randn(rows, dim))
    z[0] = 0  # the task with no reward
    return network.eval(), obs, z, torch.randint(actions, (rows,))


def assert_close(found, wanted):
    assert (found - wanted).norm() <= 1e-4 * wanted.norm() + 1e-6


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("space", SPACES)
def test_each_batchs_psi_and_gradients_are_autograds(space, shape):
    network, *rows = case(SPACES[space], *shape, rows=101)
    plain = copy.deepcopy(network)
    fused = FusedPasses(network, torch.float32).taken(*rows)
    autograd = Passes(plain, torch.float32).taken(*rows)
    for start in range(3):
        i = slice(start, None, 3)
        (found, backward), (wanted, plain_backward) = fused(i), autograd(i)
        assert_close(found, wanted)
        grad = torch.randn_like(wanted)
        backward(grad), plain_backward(grad)
        for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
            if theirs.numel():
                assert_close(ours.grad, theirs.grad)
            ours.grad = theirs.grad = None


@pytest.mark.parametrize("space", SPACES)
def test_psi_of_more_rows_than_fit_the_cache_is_the_modules(space):
    network, obs, z, _ = case(SPACES[space], [512, 20], 4, 3, rows=300)
    assert_close(FusedPasses(network, torch.float32).psi(obs, z), network(obs, z[:, None])[:, 0])


def test_a_nan_in_the_first_layer_reaches_psi():
    network, *rows = case(SPACES["index"], [32, 32], 2, 2, rows=8)
    network.z_shift.weight.data[0, 0] = torch.nan
    assert FusedPasses(network, torch.float32).taken(*rows)(slice(None))[0].isnan().all()


def test_a_subclass_is_trained_by_its_own_forward_pass():
    class Doubled(PsiNetwork):
        def decode(self, state, z):
            return 2 * super().decode(state, z)

    network, obs, z, _ = case(SPACES["index"], [8], 2, 2, rows=8)
    single = passes_for(runs.small(), DiscreteActions(3), network, 8).psi(obs, z)
    network.__class__ = Doubled
    assert_close(passes_for(runs.small(), DiscreteActions(3), network, 8).psi(obs, z), 2 * single)


@pytest.mark.slow
def test_the_kernels_compile_past_a_damaged_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    runs.python("-c", "import sfdist.learning.fused")
    emptied, garbled, *_ = tmp_path.rglob("*.nbi")
    emptied.write_bytes(b"")
    garbled.write_bytes(bytes(100))
    code, output = runs.python("-c", "import sfdist.learning.fused")
    assert code == 0, output


@pytest.mark.slow
def test_the_kernels_compile_with_nowhere_to_cache_them(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    code, output = runs.python("-c", "import sfdist.learning.fused")
    assert code == 0, output
