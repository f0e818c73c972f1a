import csv
import json
import shutil
from xml.etree import ElementTree

import pytest
import runs
from folders import write_run, write_sweep

from sfdist.cli import main
from sfdist.reports.ranking import cautions, rank
from sfdist.reports.study import Study
from sfdist.storage.sweep_folder import ERROR, VALIDATION


def table(folder):
    with (folder / "report/results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def figures(folder):
    return {path.stem for path in folder.glob("report/*.svg")}


def test_a_run_ends_with_its_report(fork_run):
    folder = fork_run.run_dir
    fronts = {"pareto", "front", "undiscounted_front", "fronts"}
    assert figures(folder) == {"learning", "losses", "tasks", "task_map", *fronts}
    assert f"{fork_run.summary['eval/score']:.1%}" in (folder / "report.html").read_text()
    final = [float(row["return"]) for row in table(folder) if row["step"] == "4001"]
    assert final == [row["return"] for row in fork_run.summary["tasks"]]
    assert json.loads((folder / "pareto_front.json").read_text()) == [[0.5, 0], [0, 0.5]]
    for row in fork_run.summary["tasks"]:
        assert row["cumulant_returns"] == ([0.5, 0] if row["task"][0] > 0.5 else [0, 0.5])


def test_settings_rank_by_their_finished_seeds_and_name_the_others(tmp_path):
    def ending(*scores):
        return [[0, 0.1, score] for score in scores]

    seeds = {
        "lucky": [*ending(1.0), [0.1], [0.2], [0.3], None],
        "mean": ending(0.4, 0.5, 0.5, 9.0),
        "best": ending(-9.0, 0.6, 0.8, 0.9),
    }
    write_sweep(tmp_path, seeds)
    (tmp_path / "variant=0,seed=1" / VALIDATION).write_text('{"stopped": true}\n')
    (tmp_path / "variant=0,seed=2" / ERROR).write_text("it broke\n")
    best, mean, lucky = rank(Study.of_folder(tmp_path))
    assert (best.mean, mean.mean, lucky.mean, lucky.interval) == (pytest.approx(0.7), 0.5, 1, None)
    gaps = "stopped early: seed 1; failed: seed 2; unfinished: seed 3; missing: seed 4"
    assert main(["report", str(tmp_path)]) == 0
    assert gaps in (tmp_path / "report.html").read_text()
    keys = [tuple(row.values())[:5] for row in table(tmp_path)]
    assert len(keys) == len(set(keys)) == (9 * 3 + 3) * 2 * 4


def test_a_run_in_progress_is_reported_and_left_alone(tmp_path):
    folder = write_run(tmp_path / "a=run", 0, [0.25])
    for name in ("metrics.jsonl", "evaluations.jsonl"):
        (folder / name).write_text((folder / name).read_text() * 2 + '{"env_st')
    before, empty = runs.contents(folder), write_run(tmp_path / "empty", 0, [])
    assert main(["report", str(folder), str(empty)]) == 0
    assert before.items() <= runs.contents(folder).items()
    assert "unfinished, at 100 of 300 steps" in (folder / "report.html").read_text()
    assert len(table(folder)) == 8
    assert "Nothing has been evaluated" in (empty / "report.html").read_text()


def test_names_stay_text_in_the_csv_and_the_figures(tmp_path):
    names = ["=1+1", "<script>alert(1)</script>", "_$\\frac$ 日本"]
    write_sweep(tmp_path, {name: [[-1, 0, 1]] for name in names})
    assert main(["report", str(tmp_path)]) == 0
    assert {row["variant"] for row in table(tmp_path)} == {"'=1+1", *names[1:]}
    assert table(tmp_path)[0]["return"] == "-2"
    assert "<script" not in (tmp_path / "report.html").read_text()
    drawn = ElementTree.parse(tmp_path / "report/learning.svg").getroot().itertext()
    assert set(names) <= set(drawn)


@pytest.mark.parametrize(
    ("other", "order"),
    [("gpi.samples=3", [1, 0]), ("gamma=0.6", [0, 1]), ("env.max_episode_steps=3", [0, 1])],
)
def test_only_runs_that_were_tested_alike_are_ranked(other, order, tmp_path):
    folders = (
        write_run(tmp_path / "a", 0, [0, 0, 0.1]),
        write_run(tmp_path / "b", 0, [0, 0, 0.9], other),
    )
    study = Study.comparing(list(map(Study.of_folder, folders)), tmp_path / "both")
    assert [each.runs[0].folder for each in rank(study)] == [folders[i] for i in order]
    assert any("not ranked" in each for each in cautions(study)) == (order == [0, 1])


def test_single_runs_are_compared_by_what_differs_between_them(tmp_path, capsys):
    folders = [
        str(
            write_run(tmp_path / f"{count}{seed}", seed, [0, 0, count / 10], f"gpi.samples={count}")
        )
        for count in (2, 4)
        for seed in (0, 1)
    ]
    assert main(["report", *folders, f"out={tmp_path}/both"]) == 0
    assert {row["variant"] for row in table(tmp_path / "both")} == {
        "gpi.samples=2",
        "gpi.samples=4",
    }
    copy = shutil.copytree(folders[0], tmp_path / "copy")
    assert main(["report", *folders, str(copy), f"out={tmp_path}/both"]) == 2
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no run or sweep" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["format-1", "format-1-model-features", "format-2", "sweep-format-1"]
)
def test_each_released_kind_of_folder_is_reported(tmp_path, name):
    folder = shutil.copytree(runs.ROOT / "tests/fixtures" / name, tmp_path / name)
    assert main(["report", str(folder)]) == 0
    assert {row["status"] for row in table(folder)} == {"finished"}
    assert "learning" in figures(folder)
