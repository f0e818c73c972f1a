from functools import partial

import pytest
import torch

from sfdist.learning.optimisers import OBSERVE_EVERY, OPTIMISERS


class Ours:
    """Drives an optimiser as the learner does."""

    def __init__(self, kind, weights, weight_decay):
        self.weights = weights if isinstance(weights, dict) else dict(enumerate(weights))
        self.optimiser, self.updates = OPTIMISERS[kind](self.weights, weight_decay), 0

    def step(self, rate):
        self.optimiser.step(torch.tensor(rate), observes=self.updates % OBSERVE_EVERY == 0)
        self.optimiser.maintain(1)
        self.updates += 1
        for weight in self.weights.values():
            weight.grad = None


class Torchs(torch.optim.AdamW):
    def step(self, rate):
        self.param_groups[0]["lr"] = rate
        super().step()
        self.zero_grad()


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


@pytest.mark.parametrize(("kind", "memory"), [("adam", 0.999), ("soap", 0.99)])
def test_until_any_basis_turns_each_is_torchs_adamw(kind, memory):
    ours = regression(partial(Ours, kind, weight_decay=0.1))
    theirs = regression(partial(Torchs, betas=(0.9, memory), weight_decay=0.1))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["adam", "soap"])
def test_saved_state_finds_its_weights_in_another_order(kind):
    def descend(optimiser, weights, updates):
        generator = torch.Generator().manual_seed(updates)
        for _ in range(updates):
            for size, name in enumerate(sorted(weights), start=1):
                weights[name].grad = size * torch.randn(3, 3, generator=generator)
            optimiser.step(0.1)

    weights = {name: torch.nn.Parameter(torch.ones(3, 3)) for name in "ab"}
    first = Ours(kind, weights, 0.1)
    descend(first, weights, 50)
    reordered = {name: torch.nn.Parameter(weights[name].detach().clone()) for name in "ba"}
    second = Ours(kind, reordered, 0.1)
    second.optimiser.load_state_dict(first.optimiser.state_dict())
    second.updates = first.updates
    descend(first, weights, 35)  # past the next turn of the bases
    descend(second, reordered, 35)
    torch.testing.assert_close(reordered, weights)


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
    assert unevenness(partial(Ours, "soap", weight_decay=0), *shape) < 1.5
    assert unevenness(partial(Torchs, weight_decay=0), *shape) > 10


def test_a_weight_with_no_gradient_only_decays():
    weight = torch.ones(3, 2, requires_grad=True)
    optimiser = Ours("soap", [weight], 0.1)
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
        optimiser = Ours("soap", [first, weight], 0.1)
        for _ in range(50):
            weight.data = stored(weight.data)  # as a max-norm constraint does
            weight.grad = stored(torch.randn(shape, generator=generator))
            optimiser.step(0.1)
        return weight.float()

    torch.testing.assert_close(trained(stored), trained(lambda same: same), rtol=1e-4, atol=1e-4)
