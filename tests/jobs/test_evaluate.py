import json
import shutil

import pytest
import runs

import sfdist
from sfdist.cli import main


@pytest.fixture
def moved_run(fork_run, tmp_path):
    return shutil.copytree(fork_run.run_dir, tmp_path / "moved")


def evaluate(run_dir, *settings):
    assert main(["evaluate", str(run_dir), *settings]) == 0
    return json.loads(max((run_dir / "evaluate").iterdir()).read_text())


def test_a_saved_run_gives_the_figures_that_it_ended_with(fork_run, moved_run):
    found = evaluate(moved_run)
    assert found.pop("overrides") == []
    assert found.items() <= fork_run.summary.items()


def test_python_gets_what_the_command_saves(moved_run):
    found = sfdist.evaluate(moved_run, "evaluation.tasks=[[6, 0]]")
    assert found["eval/return"] == 3
    assert found == evaluate(moved_run, "evaluation.tasks=[[6, 0]]")


def test_named_tasks_from_a_file(fork_run, moved_run, tmp_path):
    (tmp_path / "tasks.yaml").write_text("- [6, 0]\n- [1, 2]\n")
    found = evaluate(moved_run, f"evaluation.tasks={tmp_path}/tasks.yaml", "gpi.candidates=task")
    assert [row["return"] for row in found["tasks"][:2]] == [3, 1]
    assert found["candidates"] == "task"
    assert json.loads((moved_run / "summary.json").read_text()) == fork_run.summary


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("gamma=0.9", "gamma: belongs to training"),
        ("env.id=toys:Counter-v0", "differs from the training environment in observation_space"),
    ],
)
def test_settings_that_would_make_the_figures_wrong_are_refused(
    moved_run, capsys, setting, message
):
    assert main(["evaluate", str(moved_run), setting]) == 2
    assert message in capsys.readouterr().err


def test_more_tasks_come_from_the_runs_own_distribution(tmp_path):
    settings = "tasks.kind=fixed", "evaluation.tasks=sphere", "total_steps=300"
    sfdist.train(runs.small(*settings, f"run_dir={tmp_path}"))
    assert main(["evaluate", str(tmp_path), "evaluation.num_tasks=9"]) == 0
    summary = json.loads(next((tmp_path / "evaluate").iterdir()).read_text())
    assert min(min(row["task"]) for row in summary["tasks"]) < 0
    assert any("of the 9 test tasks lie outside" in note for note in summary["notes"])
