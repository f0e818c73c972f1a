"""A front as a person reads it: with names, errors, and weights in its gaps."""

import csv
import shutil

import numpy as np
import pytest
import runs

import sfdist
from sfdist.cli import main
from sfdist.evaluation.front import TradeOffs

NAMES = "env.cumulant_names=[left, right]"


def trade_offs(tasks, returns):
    episodes = np.array(returns, float)[:, None] + [[-1], [1]]
    return TradeOffs(np.array(tasks, float), episodes, 2 * episodes)


def test_a_gap_is_filled_where_its_two_policies_tie():
    """Three tasks share a policy. 6 w = 2 (1 - w) at w = 1/4, and nothing else is worth playing."""
    found = trade_offs([[1, 0], [4, 1], [1, 1], [0, 2]], [[6, 0]] * 3 + [[0, 2]])
    np.testing.assert_allclose(found.gap_fillers(5), [[0.25, 0.75]])


def test_points_by_hand():
    found = trade_offs([[1, 0], [4, 1], [1, 1], [0, 2]], [[6, 0], [6, 0], [0, 1], [0, 2]])
    gentle, keen = found.points(("keen",))
    assert (gentle["task"], keen["task"], keen["name"]) == ([0, 2], [1, 0], "keen")
    assert (keen["returns"], keen["stderr"]) == ([6, 0], pytest.approx([1, 1]))
    assert (keen["undiscounted_returns"], keen["undiscounted_stderr"]) == ([12, 0], [2, 2])


@pytest.mark.slow
def test_drawn_tasks_get_more_in_the_gaps_which_change_no_metric(tmp_path):
    dial = "env.id=toys:Dial-v0", "tasks.kind=simplex", "evaluation.num_tasks=12"
    summary = sfdist.train(runs.small(*dial, "total_steps=3000", f"run_dir={tmp_path}")).summary
    tested = [row["task"] for row in summary["tasks"]]
    points = summary["front_points"]
    own = [point for point in points if point["task"] in tested]
    assert len(points) > len(own) == summary["eval/cardinality"]
    gaps = [np.diff([point["returns"][0] for point in each]).max() for each in (points, own)]
    assert gaps[0] < gaps[1]


@pytest.mark.slow
def test_names_reach_the_tables_the_csv_and_the_page(tmp_path, capsys):
    tasks = "evaluation.tasks={west: [3, 1], <b>east: [0, 1]}"
    assert main(["train", *runs.SMALL, NAMES, tasks, f"run_dir={tmp_path}"]) == 0
    assert ["west", "1", "0"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert main(["report", str(tmp_path)]) == 0
    row = next(csv.DictReader((tmp_path / "report/results.csv").read_text().splitlines()))
    columns = "name", "weight/left", "return/left", "undiscounted_return/left"
    assert [row[column] for column in columns] == ["west", "3.0", "0.5", "1.0"]
    assert ">right</text>" in (tmp_path / "report/front.svg").read_text()
    assert "<b>" not in (tmp_path / "report.html").read_text()
    again = sfdist.evaluate(tmp_path, "evaluation.tasks={other: [1, 0]}")
    assert {row["name"] for row in again["tasks"]} == {"other"}


def test_evaluate_takes_an_array(fork_run, tmp_path):
    run_dir = shutil.copytree(fork_run.run_dir, tmp_path / "run")
    rows = sfdist.evaluate(run_dir, tasks=np.array([[4, 1], [0, 2]]))["tasks"]
    assert [row["return"] for row in rows[:2]] == [2, 1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env.cumulant_names=[a]", "has 1 names, but there are 2"),
        ("env.cumulant_names=[a, a]", "has a twice"),
        ("env.cumulant_names=[on, off]", "in quotes"),
        ("evaluation.tasks={a: 1}", "a: must be a list of weights"),
    ],
)
def test_bad_names_are_refused(setting, message):
    with pytest.raises(sfdist.SfdistError, match=message):
        runs.plan(setting)
