import json
import shutil

import pytest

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
