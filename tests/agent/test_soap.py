import numpy as np
import pytest
import torch

from sfdist.agent.optimisers import Adam
from sfdist.agent.soap import Soap


def regression(optimiser_for, updates=30, rows=6):
    """The weights of a linear fit."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(64, 1, generator=generator) + 0.02 * torch.randn(
        64, 8, generator=generator
    )
    wanted = inputs @ torch.randn(8, rows, generator=generator)
    weight, bias = torch.zeros(rows, 8, requires_grad=True), torch.ones(rows, requires_grad=True)
    optimiser = optimiser_for([weight, bias])
    for update in range(updates):
        loss = (inputs @ weight.T + bias - wanted).square().mean()
        loss.backward()
        optimiser.step(0.05 * (1 - update / updates))
    return weight


def test_until_its_bases_first_turn_it_is_torchs_adamw():
    class Reference(Adam):
        def __init__(self, parameters):
            self._optimiser = torch.optim.AdamW(parameters, betas=(0.9, 0.99), weight_decay=0.1)

    ours = regression(lambda parameters: Soap(parameters, 0.1))
    torch.testing.assert_close(ours, regression(Reference), rtol=1e-4, atol=1e-5)


def unevenness(optimiser_for, rows, is_transposed):
    """The longest axis of the steps over the shortest, for gradients whose own ratio is 30."""
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(4, 4, generator=generator)).Q
    mixing = torch.tensor([30.0, 10, 3, 1])[:, None] * rotation
    oriented = torch.t if is_transposed else torch.clone
    weight, places = oriented(torch.zeros(rows, 4)).contiguous().requires_grad_(), []
    optimiser = optimiser_for([weight])
    for _ in range(1000):
        weight.grad = oriented(torch.randn(rows, 4, generator=generator) @ mixing).contiguous()
        optimiser.step(1.0)
        places.append(oriented(weight.detach().clone()))
    axes = torch.linalg.svdvals(torch.stack(places[700:]).diff(dim=0).flatten(0, 1))
    return axes[0] / axes[-1]


@pytest.mark.parametrize("shape", [(6, False), (600, True)])  # a long side gets no basis
def test_its_steps_are_even_in_every_direction_where_adams_are_not(shape):
    assert unevenness(lambda parameters: Soap(parameters, 0), *shape) < 1.5
    assert unevenness(lambda parameters: Adam(parameters, 0), *shape) > 10


def test_a_weight_with_no_gradient_only_decays():
    weight = torch.ones(3, 2, requires_grad=True)
    optimiser = Soap([weight], 0.1)
    for _ in range(100):
        optimiser.step(0.1)
    torch.testing.assert_close(weight, torch.full((3, 2), 0.99**100))


def test_moments_that_were_saved_in_two_bases_are_turned_out_of_the_first():
    optimiser = Soap([torch.zeros(2, 2, requires_grad=True)], 0)
    state = optimiser.state_dict()
    state["tensors"] |= {
        "basis 0 0": np.float32([[0.6, -0.8], [0.8, 0.6]]),
        "mean": np.float32([5, 0, 0, 10]),
        "square": np.float32([25, 0, 0, 100]),
    }
    optimiser.load_state_dict(state)
    turned = optimiser.state_dict()["tensors"]
    np.testing.assert_allclose(turned["mean"], [3, -8, 4, 6], rtol=1e-6)
    np.testing.assert_allclose(turned["square"], [9, 64, 16, 36], rtol=1e-6)
