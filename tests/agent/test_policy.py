import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from sfdist.agent.policy import EnumeratedPolicy, FactoredPolicy
from sfdist.data.actions import FactoredActions


def test_gpi_by_hand():
    # Under w = (2, -1) one candidate values the actions at 3, 1, 2 and the other at -9, 4, 3.
    # The mean over candidates would pick the last action, and the first candidate the first.
    psi = tensor([[[[2.0, 1.0], [1.0, 1.0], [1.0, 0.0]], [[0.0, 9.0], [3.0, 2.0], [9.0, 15.0]]]])
    choice = EnumeratedPolicy(3).greedy(psi, tensor([[2.0, -1.0]]))
    assert [part.tolist() for part in choice] == [[1], [1], [[3, 2]], [4]]


def test_with_one_candidate_the_action_is_greedy_for_w():
    # The sum of the components, and each one alone, would prefer action 0.
    psi = tensor([[[[90.0, 100.0], [4.0, 8.0]]]])
    assert EnumeratedPolicy(2).greedy(psi, tensor([[1.0, -1.0]])).psi.tolist() == [[4, 8]]


def test_of_equal_actions_the_first_is_taken():
    psi = torch.zeros(5, 3, 4, 2)
    assert not EnumeratedPolicy(4).greedy(psi, torch.ones(5, 2)).action.any()


@pytest.mark.parametrize(
    ("values", "share_of_first"),
    [
        ([10, 10, 0], 1 / 2),
        ([10, 9.9, 0], 1 / (1 + np.exp(-1))),
        ([1000, 999], 1 / (1 + np.exp(-1 / 0.15))),  # a constant in every reward
        ([10, 9.9, *[0] * 14], 1 / (1 + np.exp(-2))),
        ([0, -1e-3], 1),
    ],
)
def test_a_softened_choice_by_hand(values, share_of_first):
    psi = torch.tensor([values, np.arange(len(values)) == 0], dtype=torch.float64).T[None]
    found = EnumeratedPolicy(len(values)).softened(psi, torch.tensor([[1.0, 0]]), softness=0.01)
    assert found[0, 1].item() == pytest.approx(share_of_first)


def test_an_illegal_action_is_neither_chosen_nor_blended_in():
    psi, mask = tensor([[[9.0], [2.0], [1.0], [-99.0]]]), tensor([[False, True, True, False]])
    policy, w = EnumeratedPolicy(4), torch.ones(1, 1)
    assert policy.greedy(psi[:, None], w, mask).action.item() == 1
    assert policy.softened(psi, w, 1, mask).item() == pytest.approx(1 + 1 / (1 + np.exp(-1 / 0.15)))


@given(st.integers(0, 999))
def test_factored_gpi_is_the_best_of_every_legal_combination(seed):
    torch.manual_seed(seed)
    actions = FactoredActions(spaces.MultiDiscrete([3, 1, 4]))
    psi, w, mask = torch.randn(5, 3, 8, 2), torch.randn(5, 2), torch.rand(5, 8) < 0.5
    mask[:, [2, 3, 5]] = True
    every = tensor(list(itertools.product(range(3), [3], range(4, 8))))
    whole, legal = psi[:, :, every].mean(3), mask[:, every].all(2)
    expected = EnumeratedPolicy(12).greedy(whole, w, legal)
    policy = FactoredPolicy(actions)
    assert_close(policy.greedy(psi, w, mask), expected._replace(action=every[expected.action]))
    alone = EnumeratedPolicy(12).greedy(whole[:, :1], w, legal).psi
    assert_close(policy.softened(psi[:, 0], w, 1e-6, mask), alone)
