import pytest
import torch
from torch import tensor

from sfdist.agent import losses

# Along z = (1, -1), action 1 is the better (-4 against -10). The sum of the components, and each
# one alone, would prefer action 0.
Z = tensor([[1.0, -1.0]])
NEXT_PSI = tensor([[[90.0, 100.0], [4.0, 8.0]]])
PHI = tensor([[1.0, 2.0]])


def test_the_next_action_is_greedy_for_z():
    target = losses.td_target(PHI, tensor([False]), Z, NEXT_PSI, gamma=0.5)
    assert target.tolist() == [[1 + 0.5 * 4, 2 + 0.5 * 8]]


def test_termination_leaves_phi_alone():
    assert losses.td_target(PHI, tensor([True]), Z, NEXT_PSI, 0.5).tolist() == [[1, 2]]


def test_no_gradient_flows_through_the_target():
    phi, next_psi = (x.clone().requires_grad_() for x in (PHI, NEXT_PSI))
    assert not losses.td_target(phi, tensor([False]), Z, next_psi, 0.5).requires_grad


def test_both_losses_by_hand():
    # Errors (3, 8) are (1, 2) in units (3, 4); z . e = 11 and |z scale| = 5. Row two is exact.
    psi, target = tensor([[4.0, 9.0], [5.0, 5.0]]), tensor([[1.0, 1.0], [5.0, 5.0]])
    vector, value = losses.td_losses(psi, target, torch.ones(2, 2), scale=tensor([3.0, 4.0]))
    assert vector.item() == pytest.approx((1 + 4) / 4)
    assert value.item() == pytest.approx((11 / 5) ** 2 / 2)
