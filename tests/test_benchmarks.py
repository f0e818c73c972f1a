"""Tiny runs of the benchmarks, so that they keep working. Nothing here judges a time."""

import json
import re
import runpy

import pytest
import runs

from benchmarks import all as everything
from benchmarks.quality.morl import judge
from benchmarks.results import FOLDER, markdown


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("SFDIST_RESULTS", str(tmp_path))
    return tmp_path


def test_the_judge_by_hand():
    # Straight down finds the treasure of 0.7 in one step, which is the best when only time counts.
    assert judge.score(lambda obs, w: 1, "deep-sea-treasure-v0", 0.99, [[0, 1]]) == 1
    found = judge.score(lambda obs, w: 1, "deep-sea-treasure-v0", 1, [[1, 0]])
    assert found == pytest.approx(0.7 / 23.7)


def test_each_saved_table_is_shown():
    pages = "".join(path.read_text() for path in (runs.ROOT / "docs").glob("*.md"))
    shown = set(" ".join(re.findall("made from results (.+?) -->", pages)).split())
    saved = {path.stem for path in FOLDER.glob("*.json") if not path.stem.startswith("peers-")}
    assert shown == saved


@pytest.mark.slow
def test_a_benchmark_is_measured_again_until_it_has_finished_at_this_commit(results, monkeypatch):
    (results / "speed.py").write_text(
        "import sys; from benchmarks.results import Table\n"
        "Table(sys.argv[1], 'Cell').row(1); sys.exit(sys.argv[1] == 'fails')"
    )
    (results / "sitecustomize.py").write_text(
        f"import benchmarks; benchmarks.__path__ = [{str(results)!r}, *benchmarks.__path__]"
    )
    monkeypatch.setenv("PYTHONPATH", f"{results}:{runs.ROOT}")
    monkeypatch.setattr(everything, "BENCHMARKS", ("speed works", "speed fails"))
    assert [everything.measure(each, results) for each in everything.outdated(results)] == [1, 0]
    assert everything.outdated(results) == ["speed fails"]
    monkeypatch.setattr("benchmarks.results.product_commit", lambda: "another")
    assert everything.outdated(results) == ["speed works", "speed fails"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "last_row"),
    [
        ("speed.device --tiny", "With a stack"),
        ("speed.data --tiny", "D4RL's sizes"),
        ("quality.presets fruit-tree --seeds 0 --set total_steps=600", "`fruit-tree` | 600"),
        (
            "quality.mazes rooms --seeds 0 --rewards 1 --steps 5000 --set total_updates=8",
            "`fb` | 0",
        ),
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
def test_the_race_runs_us_and_two_peers():
    tiny = "race", "--seeds", 0, "--presets", "fruit-tree", "--set", "total_steps=600"
    tiny += "evaluation.tasks=simplex", "evaluation.num_tasks=3"
    code, output = runs.python("-m", "benchmarks.quality.race", *tiny, cwd=runs.ROOT)
    assert code == 0, output
    assert "| Tabular |" in output
    assert "| Envelope, at " in output
