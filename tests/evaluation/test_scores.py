import numpy as np
import pytest

from sfdist.evaluation.scores import Played, scores

# Three tasks whose mean returns are 8, 1 and -1.
PLAYED = Played(
    discounted=np.array([[7.0, 9.0], [1.0, 1.0], [-1.0, -1.0]]),
    undiscounted=np.array([[10.0, 14.0], [2.0, 2.0], [-2.0, -2.0]]),
    predicted=np.array([[11.0, 11.0], [0.0, 0.0], [0.0, 0.0]]),
    cumulants=np.zeros((3, 2, 1)),
    totals=np.zeros((3, 2, 1)),
    succeeded=np.full((3, 2), np.nan),
)


def test_scores_by_hand():
    assert scores(PLAYED, np.array([12.0, 4.0, 0.0])) == pytest.approx(
        {
            "return": 8 / 3,
            "undiscounted_return": 4,
            "return_stderr": 1 / 3,
            "value_gap": (3 - 1 + 1) / 3,
            "value_error": (3 + 1 + 1) / 3,
            "score": 8 / 16,
            "regret": (4 + 3 + 1) / 3,
            "worst_regret": 4,
            "worst_task": 0,
            "worst_score": 1 / 4,
        }
    )


def test_no_score_over_a_negative_optimum_where_worse_would_look_better():
    found = scores(PLAYED, np.array([8.0, 1.0, -10.0]))
    assert "score" not in found
    assert "regret" in found


def test_no_score_from_some_of_the_tasks():
    assert not {"score", "regret"} & scores(PLAYED, np.array([12, np.nan, 0])).keys()
