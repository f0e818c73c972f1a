"""Each kind's loss by hand arithmetic."""

import pytest
from torch import tensor

from sfdist.agent.features.reward_free import laplacian_loss
from sfdist.agent.features.rewarded import by_action, reward_loss, successor_loss


def test_reward_loss():
    # The fitted rewards are 1 - 2 = -1 and 6.
    phi, w = tensor([[1.0, 2.0], [3.0, 100.0]]), tensor([[1.0, -1.0], [2.0, 0.0]])
    loss = reward_loss(phi, w, reward=tensor([1.0, 3.0]), weight=tensor([0.5, 2.0]))
    assert loss.item() == pytest.approx((0.5 * 2**2 + 2 * 3**2) / 2)


def test_each_row_takes_the_matrix_of_its_own_action():
    matrices = tensor([[[1.0], [10.0]], [[100.0], [1000.0]]])
    f = tensor([[1.0, 2.0], [3.0, 4.0]])
    assert by_action(f, matrices, tensor([1, 0])).tolist() == [[2100], [43]]


def test_successor_loss_and_its_fixed_target():
    # The mean F is [[1, 2], [0, 2]], so f(s') F = (2, 12); and f(s) F^1 = (8, 24).
    successors = tensor([[[0.0, 0.0], [0.0, 3.0]], [[2.0, 4.0], [0.0, 1.0]]], requires_grad=True)
    f, next_f = tensor([[4.0, 8.0]]), tensor([[2.0, 4.0]], requires_grad=True)
    loss = successor_loss(f, tensor([1]), next_f, successors, tensor([2.0]), gamma=0.25)
    assert loss.item() == pytest.approx(2 * ((3 + 0.5 - 8) ** 2 + (6 + 3 - 24) ** 2) / 2)
    loss.backward()
    assert next_f.grad is None
    assert not successors.grad[0].any()


def test_laplacian_loss():
    # The steps have squared lengths 1 and 4. At s', the product is 3 and the squares 5 and 9.
    f, next_f = tensor([[1.0, 1.0], [0.0, 1.0]]), tensor([[2.0, 1.0], [0.0, 3.0]])
    assert laplacian_loss(f, next_f).item() == pytest.approx((1 + 4) / 2 + 3**2 - (5 + 9))
