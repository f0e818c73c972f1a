import pytest
import torch
from torch import tensor

from sfdist import losses

PHI = tensor([[1.0, 2.0]])


@pytest.mark.parametrize(
    ("steps", "first"),
    [(1, 1 + 10 / 2), (2, 1 + (2 + 20 / 2) / 2), (9, 1 + (2 + (3 + 15) / 2) / 2)],
)
def test_a_return_goes_as_far_as_its_rows_follow(steps, first):
    phi, later = tensor([[1.0], [2], [3], [4]]), tensor([[10.0], [20], [30], [40]])
    discount, follows = tensor([0.5, 0.5, 0.5, 0]), tensor([True, True, False, False])
    target = losses.td_target(phi, discount, later, later, follows, steps)[:, 0].tolist()
    assert (target[0], target[2:]) == (first, [3 + 30 / 2, 4])


def test_a_nearly_greedy_row_passes_back_its_surprise_and_not_its_lower_worth():
    phi, best, taken = tensor([[0.0], [9]]), tensor([[10.0], [0]]), tensor([[8.0], [0]])
    target = losses.td_target(phi, tensor([0.5, 0]), best, taken, tensor([True, False]), 2)
    assert target[0].item() == 0.5 * (10 + (9 - 8))


def test_no_gradient_flows_through_the_target():
    phi, later = (PHI.clone().requires_grad_() for _ in range(2))
    assert not losses.td_target(phi, tensor([0.5]), later, later, tensor([False]), 1).requires_grad


def test_both_losses_by_hand():
    # Errors (3, 8) are (1, 2) in units (3, 4); z . e = 11 and |z scale| = 5. Row two is exact.
    direction = losses.value_direction(torch.ones(2, 2), scale=tensor([3.0, 4.0]))
    vector, value = losses.td_losses(error := tensor([[1.0, 2], [0, 0]]), direction)
    assert vector.item() == pytest.approx((1 + 4) / 4)
    assert value.item() == pytest.approx((11 / 5) ** 2 / 2)
    twins = losses.td_losses(torch.stack([error, 3 * error]), direction)
    assert torch.stack(twins).allclose(5 * torch.stack([vector, value]))  # the mean of 1 and 9


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_the_direction_at_any_scale_and_for_no_task(unit):
    found = losses.value_direction(tensor([[1.0, -2], [0, 0]]), unit * tensor([3.0, 2]))
    torch.testing.assert_close(found, tensor([[0.6, -0.8], [0, 0]]))


@pytest.mark.parametrize(("gamma", "for_ever"), [(0.75, -4), (1, -torch.inf)])
def test_bounds_by_hand(gamma, for_ever):
    # A treasure that ends the episode, a cost at every step, and a feature that is never on.
    phi = torch.tensor([[0.0, -1, 0], [7, -1, 0], [3, -2, 0]])
    lowest, highest = losses.psi_bounds(phi, torch.tensor([False, True, True]), gamma)
    assert (lowest.tolist(), highest.tolist()) == ([0, for_ever, 0], [7, 0, 0])


def test_no_episode_sums_to_more_than_its_bounds():
    generator = torch.Generator().manual_seed(0)
    for steps in range(1, 40):
        phi = torch.randn(steps, 50, generator=generator) + torch.linspace(-3, 3, 50)
        lowest, highest = losses.psi_bounds(phi, torch.arange(steps) == steps - 1, 0.8)
        total = 0.8 ** torch.arange(steps) @ phi
        assert ((lowest <= total) & (total <= highest)).all()


@pytest.mark.parametrize(
    ("share", "wanted"), [(0, [[2, 4], [2, 4]]), (0.5, [[2.5, 5], [1.5, 3]]), (1, [[3, 6], [1, 2]])]
)
def test_pessimism_leans_to_the_whole_vector_of_the_twin_that_is_worth_less(share, wanted):
    # The twins are worth -1 and -3 for the first row's w, and 1 and 3 for the second's.
    twins, w = tensor([[[1.0, 2]] * 2, [[3, 6]] * 2]), tensor([[1.0, -1], [1, 0]])
    assert losses.pessimistic(twins, w, share).tolist() == wanted


@pytest.mark.parametrize(("power", "raw"), [(0, [1, 1, 1]), (1, [8, 6, 3]), (2, [64, 36, 9])])
def test_row_weights_by_hand(power, raw):
    sizes = tensor([1.0, 2, 6])  # 1 + size / median is 12 / 8, 12 / 6 and 12 / 3
    wanted = 3 * tensor(raw) / sum(raw)
    torch.testing.assert_close(losses.row_weights(sizes, sizes, power), wanted)
    torch.testing.assert_close(losses.row_weights(sizes[2:], sizes, power), wanted[2:])


def test_the_reward_loss_by_hand():
    phi, w = tensor([[1.0, 2], [3, 4]]), tensor([[1.0, 1], [0, -1]])
    found = losses.reward_loss(phi, w, reward=tensor([1.0, -1]), weight=tensor([0.5, 2]))
    assert found == (0.5 * (3 - 1) ** 2 + 2 * (-4 + 1) ** 2) / 2


F = tensor([[1.0, 0], [1, 1], [0, 2]])  # the pairs' products are 1, 0 and 2; the squares 1, 2, 4


def test_the_orthonormality_loss_by_hand():
    assert losses.orthonormality_loss(F) == pytest.approx((1 + 0 + 4) / 3 - 2 * 7 / 3)
    apart = losses.independent_pairs(torch.ones(3), window=2)
    assert losses.orthonormality_loss(F, apart) == pytest.approx((0 + 4) / 2 - 2 * 7 / 3)
    assert losses.orthonormality_loss(F[2:]) == -2 * 4


def test_the_laplacian_loss_by_hand():
    f = F + tensor([[3.0, 4], [0, 0], [0, -1]])
    assert losses.laplacian_loss(f, next_f=F) == pytest.approx((25 + 0 + 1) / 3 - 3)


def test_pairs_by_hand():
    weight = tensor([1.0, 0, 3])
    each, apart = tensor([[0, 1, 1], [0, 0, 0], [3, 3, 0]]), tensor([[0, 0, 1], [0] * 3, [3, 3, 0]])
    torch.testing.assert_close(losses.independent_pairs(weight), each / 8)
    torch.testing.assert_close(losses.independent_pairs(weight, window=2), apart / 7)
    assert not losses.independent_pairs(weight, window=3).any()


def test_the_measure_loss_by_hand():
    measure, target = tensor([[[1.0, 2], [3, 4]], [[0, 1], [1, 8]]]), tensor([[9.0, 1], [1, 9]])
    pairs, weight = tensor([[0, 0.25], [0.75, 0]]), tensor([1.0, 3])
    first = (0.25 * (2 - 1) ** 2 + 0.75 * (3 - 1) ** 2) / 2 - (1 + 3 * 4) / 4
    assert losses.measure_loss(measure, target, pairs, weight) == first - 3 * 8 / 4
    assert losses.measure_loss(measure, target, 0 * pairs, 0 * weight) == 0


def test_the_hilp_loss_by_hand():
    # The errors are 5 - 1 - 2 / 2 = 3, then 1 - 1 - 4 / 2 = -2, and 2 for one who has arrived.
    f, goal_f = tensor([[4.0, 5], [1, 2], [3, 1]], requires_grad=True), torch.ones(3, 2)
    next_f = tensor([[1.0, 3], [5, 1], [9, 9]], requires_grad=True)
    distances = ((each - goal_f).norm(dim=1) for each in (f, next_f))
    loss = losses.hilp_loss(*distances, tensor([False, False, True]), 0.5, expectile=0.9)
    assert loss.item() == pytest.approx((0.9 * 9 + 0.1 * 4 + 0.9 * 4) / 3)
    loss.backward()
    assert next_f.grad is None
