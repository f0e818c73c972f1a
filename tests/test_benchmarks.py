"""Tiny runs of the benchmarks, so that they keep working. Nothing here judges a time."""

import os

import pytest
import runs
from morl import judge


def test_the_judge_by_hand():
    # Straight down finds the treasure of 0.7 in one step, which is the best when only time counts.
    assert judge.score(lambda obs, w: 1, "deep-sea-treasure-v0", 0.99, [[0, 1]]) == 1
    found = judge.score(lambda obs, w: 1, "deep-sea-treasure-v0", 1, [[1, 0]])
    assert found == pytest.approx(0.7 / 23.7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "last_row"),
    [
        ("learner_speed.py tiny", "fp32, SOAP"),
        ("ablations.py tiny", "`gpi.candidates=both`"),
        ("footprint.py tiny", "100,000"),
        ("saturation.py tiny", "The driver"),
        ("rllib_dqn.py tiny", "sfdist with DQN's Adam"),
        ("scaling.py waiting tiny", "The default learner waits"),
    ],
)
def test_a_benchmark_prints_its_table(words, last_row):
    code, output = runs.python(*words.split(), cwd=runs.ROOT / "benchmarks")
    assert code == 0, output
    assert f"| {last_row}" in output


@pytest.mark.system
def test_the_race_runs_us_and_a_peer():
    tiny = "--seeds", 1, "--presets", "fruit-tree", "--peers", "Tabular", "--set", "total_steps=600"
    code, output = runs.python(
        "race.py", os.environ["PEER_PYTHON"], *tiny, cwd=runs.ROOT / "benchmarks"
    )
    assert code == 0, output
    assert "| fruit-tree | Tabular |" in output
