from torch import tensor

from sfdist.agent import gpi


def test_gpi_by_hand():
    # Under w = (2, -1) one candidate values the actions at 3, 1, 2 and the other at -9, 4, 3.
    # The mean over candidates would pick the last action, and the first candidate the first.
    psi = tensor([[[[2.0, 1.0], [1.0, 1.0], [1.0, 0.0]], [[0.0, 9.0], [3.0, 2.0], [9.0, 15.0]]]])
    assert gpi.action_values(psi, tensor([[2.0, -1.0]])).tolist() == [[3, 4, 3]]


def test_the_three_choices_of_candidates():
    w, training = tensor([[1.0], [2.0]]), tensor([[8.0], [9.0]])
    assert gpi.candidates_for("task", w, training)[..., 0].tolist() == [[1], [2]]
    assert gpi.candidates_for("training", w, training)[..., 0].tolist() == [[8, 9], [8, 9]]
    assert gpi.candidates_for("both", w, training)[..., 0].tolist() == [[1, 8, 9], [2, 8, 9]]
