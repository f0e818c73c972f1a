import numpy as np
import pytest
import runs
from PIL import Image, ImageSequence

import sfdist
from sfdist.cli import main
from sfdist.evaluation import film

DRAWN = "env.id=toys:DrawnFork-v0"


def cells_shown(path, panels):
    """For each frame, the cell that is dark in each panel."""
    with Image.open(path) as gif:
        rows = [np.array(frame.convert("L"))[-10] for frame in ImageSequence.Iterator(gif)]
    centres = 288 * np.arange(panels)[:, None] + 28 + 56 * np.arange(5)
    return [(row[centres].argmin(1) - 2).tolist() for row in rows]


def test_tasks_are_played_side_by_side(fork_run, tmp_path):
    words = "task=[[1, 0], [0, 1]]", "episodes=2", f"out={tmp_path}/new/a.gif"
    assert main(["play", str(fork_run.run_dir), DRAWN, *words]) == 0
    assert cells_shown(tmp_path / "new/a.gif", 2) == 2 * [[0, 0], [-1, 1], [-2, 2]]


@pytest.mark.slow
def test_a_run_films_its_most_unlike_tasks_for_its_report(tmp_path, pictures):
    tasks = "evaluation.tasks=[[9, 1], [8, 1], [0, 1], [1, 2]]", "tasks.kind=simplex"
    sfdist.train(runs.small(DRAWN, *tasks, "features.kind=reward", f"run_dir={tmp_path}"))
    assert cells_shown(tmp_path / "figures/rollout.gif", 3)[-1] == [-2, 2, 2]
    assert main(["report", str(tmp_path)]) == 0
    assert "data:image/gif" in (tmp_path / "report.html").read_text()
    assert main(["play", str(tmp_path), "task=[0, 1]", f"out={tmp_path}/a.gif"]) == 0
    assert cells_shown(tmp_path / "a.gif", 1)[-1] == [2]


@pytest.mark.slow
def test_a_longer_run_does_not_show_the_shorter_ones_film(tmp_path, pictures):
    sfdist.train(runs.small(DRAWN, "total_steps=600", f"run_dir={tmp_path}"))
    assert (video := tmp_path / "figures/rollout.gif").exists()
    sfdist.train(runs.small(DRAWN, "total_steps=800", "wandb.video=false", f"run_dir={tmp_path}"))
    assert not video.exists()


def test_labels_that_differ_only_at_their_ends_are_drawn_whole():
    labels = (f"task ({'0.25, ' * 8}{last})" for last in (1, 7))
    first, second = (film._heading([film.Panel(label, None)]).tobytes() for label in labels)
    assert first != second


def test_an_episode_that_is_cut_is_said_to_be(fork_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sfdist.jobs.play._MOST_STEPS_IN_ALL", 2)
    words = "task=[1, 0]", "episodes=2", f"out={tmp_path}/a.gif"
    assert main(["play", str(fork_run.run_dir), DRAWN, *words]) == 0
    assert cells_shown(tmp_path / "a.gif", 1) == 2 * [[0], [-1]]
    assert "Only the first 1 steps" in capsys.readouterr().out


@pytest.mark.slow
def test_a_reward_free_agent_plays_a_goal(tmp_path):
    free = "features.kind=laplacian", "features.dim=4", "total_steps=4000", "gamma=0.8"
    sfdist.train(runs.small(DRAWN, *free, f"run_dir={tmp_path}"))
    for goal in (-2, 2):
        assert main(["play", str(tmp_path), f"goal={goal}", f"out={tmp_path}/a.gif"]) == 0
        assert cells_shown(tmp_path / "a.gif", 1)[-1] == [goal]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["task=[1, 0]"], "does not render"),
        ([DRAWN], "as in 'task=[1, 0]'"),
        ([DRAWN, "task=[1, 0, 0]"], "has length 3"),
        ([DRAWN, "goal=2"], "goal: is for features"),
        (["tsak=[1, 0]"], "Did you mean task?"),
        (["out=a.mp4"], "ends in .gif"),
        (["out=~nobody9/a.gif"], "~nobody9"),
    ],
)
def test_bad_input_is_named(fork_run, tmp_path, capsys, words, message):
    assert main(["play", str(fork_run.run_dir), f"out={tmp_path}/a.gif", *words]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
