import pytest
import torch
from torch import tensor

from sfdist.learning import usfa

PHI = tensor([[1.0, 2.0]])


@pytest.mark.parametrize(
    ("steps", "first"),
    [(1, 1 + 10 / 2), (2, 1 + (2 + 20 / 2) / 2), (9, 1 + (2 + (3 + 15) / 2) / 2)],
)
def test_a_return_goes_as_far_as_its_rows_follow(steps, first):
    phi, later = tensor([[1.0], [2], [3], [4]]), tensor([[10.0], [20], [30], [40]])
    discount, follows = tensor([0.5, 0.5, 0.5, 0]), tensor([True, True, False, False])
    target = usfa.td_target(phi, discount, later, later, follows, steps)[:, 0].tolist()
    assert (target[0], target[2:]) == (first, [3 + 30 / 2, 4])


def test_a_nearly_greedy_row_passes_back_its_surprise_and_not_its_lower_worth():
    phi, best, taken = tensor([[0.0], [9]]), tensor([[10.0], [0]]), tensor([[8.0], [0]])
    target = usfa.td_target(phi, tensor([0.5, 0]), best, taken, tensor([True, False]), 2)
    assert target[0].item() == 0.5 * (10 + (9 - 8))


def test_no_gradient_flows_through_the_target():
    phi, later = (PHI.clone().requires_grad_() for _ in range(2))
    assert not usfa.td_target(phi, tensor([0.5]), later, later, tensor([False]), 1).requires_grad


def test_both_losses_by_hand():
    # Errors (3, 8) are (1, 2) in units (3, 4); z . e = 11 and |z scale| = 5. Row two is exact.
    psi, target = tensor([[4.0, 9.0], [5.0, 5.0]]), tensor([[1.0, 1.0], [5.0, 5.0]])
    scale = tensor([3.0, 4.0])
    vector, value, _ = usfa.td_losses(
        psi, target, usfa.value_direction(torch.ones(2, 2), scale), scale, 1
    )
    assert vector.item() == pytest.approx((1 + 4) / 4)
    assert value.item() == pytest.approx((11 / 5) ** 2 / 2)


@pytest.mark.parametrize(("rows", "dim", "weight"), [(1, 1, 0), (7, 3, 5), (40, 96, 0.5)])
def test_the_written_gradient_is_autograds(rows, dim, weight):
    torch.manual_seed(0)
    psi, target, z = torch.randn(3, rows, dim, dtype=torch.float64)
    scale = torch.logspace(-3, 3, dim, dtype=torch.float64)
    direction = usfa.value_direction(z, scale)
    vector, value, grad = usfa.td_losses(psi.requires_grad_(), target, direction, scale, weight)
    torch.testing.assert_close(grad, torch.autograd.grad(vector + weight * value, psi)[0])


@pytest.mark.parametrize(("gamma", "for_ever"), [(0.75, -4), (1, -torch.inf)])
def test_bounds_by_hand(gamma, for_ever):
    # A treasure that ends the episode, a cost at every step, and a feature that is never on.
    phi = torch.tensor([[0.0, -1, 0], [7, -1, 0], [3, -2, 0]])
    lowest, highest = usfa.psi_bounds(phi, torch.tensor([False, True, True]), gamma)
    assert (lowest.tolist(), highest.tolist()) == ([0, for_ever, 0], [7, 0, 0])


def test_no_episode_sums_to_more_than_its_bounds():
    generator = torch.Generator().manual_seed(0)
    for steps in range(1, 40):
        phi = torch.randn(steps, 50, generator=generator) + torch.linspace(-3, 3, 50)
        lowest, highest = usfa.psi_bounds(phi, torch.arange(steps) == steps - 1, 0.8)
        total = 0.8 ** torch.arange(steps) @ phi
        assert ((lowest <= total) & (total <= highest)).all()
