"""Tiny runs of the benchmarks, so that they keep working. Nothing here judges a time."""

import json
import os
import runpy

import pytest
import runs

from benchmarks.quality.morl import judge
from benchmarks.results import markdown


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("SFDIST_RESULTS", str(tmp_path))
    return tmp_path


def test_the_judge_by_hand():
    # Straight down finds the treasure of 0.7 in one step, which is the best when only time counts.
    assert judge.score(lambda obs, w: 1, "deep-sea-treasure-v0", 0.99, [[0, 1]]) == 1
    found = judge.score(lambda obs, w: 1, "deep-sea-treasure-v0", 1, [[1, 0]])
    assert found == pytest.approx(0.7 / 23.7)


def test_the_judge_gives_each_task_the_best_of_all_the_episodes():
    # The first task's episode pushes, at a cost of 0.1 * 6 a step, and the second's lies still.
    def act(obs, w):
        return w[:, :1].repeat(6, axis=1)

    assert judge.expected_utility(act, "mo-halfcheetah-v4", 0, [[1, 1e6]]) == pytest.approx(
        -6e5, 1e-4
    )
    assert abs(judge.expected_utility(act, "mo-halfcheetah-v4", 0, [[1, 1e6], [0, 1]])) < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "last_row"),
    [
        ("speed.learner --tiny", "fp32, SOAP"),
        ("quality.ablations --tiny", "`gpi.candidates=trusted`"),
        ("speed.device --tiny", "With a stack"),
        ("speed.data --tiny", "D4RL's sizes"),
        ("speed.footprint --tiny", "100,000"),
        ("speed.saturation --tiny", "The driver"),
        ("speed.rllib_dqn --tiny", "sfdist with DQN's Adam"),
        ("speed.scaling waiting --tiny", "The default learner waits"),
        ("quality.scores presets --only fruit-tree --set total_steps=600", "`fruit-tree` | 600"),
        ("quality.transfer z-tasks --only orchard --seeds 0 --set total_steps=600", "orchard"),
        ("quality.continuous regulators --seeds 5 --set total_steps=600", "5 | "),
        (
            "quality.environments t-maze --seeds 0 --set total_steps=600 evaluation.episodes=1",
            "T-maze, `none`",
        ),
        (
            "quality.zero_shot mazes --plans rooms --kinds fb --seeds 0 --rewards 2"
            " --set total_updates=40",
            "`fb` | 0",
        ),
        ("quality.scores mo-gymnasium --only fishwood-v0", "fishwood-v0 | 3000 steps"),
    ],
)
def test_a_benchmark_prints_and_saves_its_table(words, last_row, results):
    code, output = runs.python("-m", *f"benchmarks.{words}".split(), cwd=runs.ROOT)
    assert code == 0, output
    assert f"| {last_row}" in output
    saved = [json.loads(path.read_text()) for path in results.iterdir()]
    assert any(last_row in markdown(row["cells"]) for table in saved for row in table["rows"])
    assert all(table["commit"] and table["cpu"] and table["seeds"] for table in saved)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(runs.ROOT.glob("benchmarks/*/*.py")), ids=lambda p: p.stem)
def test_a_benchmark_imports_and_shows_its_help(path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [path.name, "--help"])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(path, run_name="__main__")
    assert (stopped.value.code, "usage:" in capsys.readouterr().out) == (0, True)


@pytest.mark.system
@pytest.mark.parametrize(
    ("preset", "peer"),
    [("fruit-tree", "Tabular"), ("half-cheetah", "CAPQL")],
)
def test_the_race_runs_us_and_a_peer(preset, peer):
    tiny = "--seeds", 1, "--presets", preset, "--peers", peer, "--budget", 1
    few = "--set", "total_steps=600", "evaluation.tasks=simplex", "evaluation.num_tasks=3"
    code, output = runs.python(
        "-m", "benchmarks.quality.race", os.environ["PEER_PYTHON"], *tiny, *few, cwd=runs.ROOT
    )
    assert code == 0, output
    assert f"| {peer} |" in output
