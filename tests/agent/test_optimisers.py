from functools import partial

import pytest
import torch

from sfdist.agent.optimisers import Adam
from sfdist.agent.soap import Soap
from sfdist.agent.torch_state import optimiser_state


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


class TorchAdamW(torch.optim.AdamW):
    def step(self, learning_rate):
        self.param_groups[0]["lr"] = learning_rate
        super().step()
        self.zero_grad()


@pytest.mark.parametrize(("optimiser", "memory"), [(Adam, 0.999), (Soap, 0.99)])
def test_until_any_basis_turns_it_is_torchs_adamw(optimiser, memory):
    ours = regression(partial(optimiser, weight_decay=0.1))
    theirs = regression(partial(TorchAdamW, betas=(0.9, memory), weight_decay=0.1))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def test_adam_continues_from_torchs_state_which_omits_an_unused_weight():
    def descend(optimiser, weight):
        weight.grad = weight.detach().square()
        optimiser.step(0.1)

    unused, weight = torch.ones(2), torch.arange(3.0)
    theirs = TorchAdamW([unused, weight], weight_decay=0.1)
    descend(theirs, weight)
    ours = Adam([unused, copy := weight.clone()], 0.1)
    ours.load_state_dict(optimiser_state(theirs))
    descend(theirs, weight)
    descend(ours, copy)
    torch.testing.assert_close(copy, weight)
    assert unused.tolist() == [1, 1]


def test_adam_counts_only_the_steps_that_a_weight_took():
    def late_weight(optimiser_for):
        early, late = torch.ones(2), torch.ones(2)
        optimiser = optimiser_for([early, late], weight_decay=0.1)
        for update in range(200):
            early.grad, late.grad = torch.ones(2), torch.ones(2) if update >= 190 else None
            optimiser.step(0.01)
        return late

    torch.testing.assert_close(late_weight(Adam), late_weight(TorchAdamW))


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


@pytest.mark.parametrize("shape", [(3, 4, 2, 2), (3, 200, 2, 2)])
@pytest.mark.parametrize(
    "stored",
    [torch.Tensor.double, lambda weight: weight.contiguous(memory_format=torch.channels_last)],
)
def test_how_a_users_weight_is_stored_makes_no_difference(stored, shape):
    def trained(stored):
        generator = torch.Generator().manual_seed(0)
        first, weight = torch.zeros(1, requires_grad=True), torch.nn.Parameter(torch.ones(shape))
        optimiser = Soap([first, weight], 0.1)
        for _ in range(50):
            weight.data = stored(weight.data)  # as a max-norm constraint does
            weight.grad = stored(torch.randn(shape, generator=generator))
            optimiser.step(0.1)
        return weight.float()

    torch.testing.assert_close(trained(stored), trained(lambda same: same), rtol=1e-4, atol=1e-4)
