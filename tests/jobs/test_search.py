"""The dial pays -(a - 10)^2 and -(a - 14)^2. So with the second at least -1, a is 13 at best."""

import json
import shlex

import numpy as np
import onnxruntime
import pytest
import runs
import torch

import sfdist
from sfdist.cli import main
from sfdist.evaluation.search import Aim, Search
from sfdist.evaluation.suite import Suite

FIRST = "maximise=[1, 0]"


@pytest.fixture(scope="module")
def dial(tmp_path_factory):
    settings = "env.id=toys:NoisyDial-v0", "tasks.kind=simplex", "total_steps=4000"
    names = "env.cumulant_names=[low, high]", f"run_dir={tmp_path_factory.mktemp('dial')}/it's"
    return sfdist.train(runs.small(*settings, *names)).run_dir


def true_returns(run_dir, w):
    return -np.square(sfdist.load(run_dir).act(0, w).item() - np.array([10, 14]))


@pytest.mark.slow
def test_it_finds_the_edge_of_a_limit_and_prints_the_command_that_exports_it(
    dial, capsys, tmp_path
):
    found = sfdist.search(dial, FIRST, "at_least=[null, -1]")
    low, high = true_returns(dial, found["w"])
    assert high > -1.1
    assert -10 < low < -8.7
    assert found["stderr"] == pytest.approx([200**-0.5] * 2, rel=0.2)
    assert found["returns"] == pytest.approx([low, high], abs=0.25)
    command = shlex.split(capsys.readouterr().out.partition("To export it: ")[2])
    assert "step=4000" in command
    assert main([*command[1:-1], f"out={tmp_path}/a.pt2"]) == 0
    about = {"run": ""}  # torch fills in every key, but only if there is one
    policy = torch.export.load(tmp_path / "a.pt2", extra_files=about).module()
    assert policy(torch.tensor([0, 0])).ravel().tolist() == pytest.approx([10 + (-low) ** 0.5] * 2)
    assert [json.loads(about[key]) for key in ("cumulant_names", "run", "task")] == [
        ["low", "high"],
        "it's",
        found["task"],
    ]


@pytest.mark.slow
def test_an_onnx_file_of_one_task_takes_only_the_observation(fork_run, tmp_path):
    assert main(["export", str(fork_run.run_dir), "task=[0, 2]", f"out={tmp_path}/a.onnx"]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert session.run(None, {"obs": np.array([0, 1, 0])})[0].tolist() == [8] * 3
    about = session.get_modelmeta().custom_metadata_map
    assert (json.loads(about["w"]), json.loads(about["step"])) == ([0, 2], 4001)
    assert json.loads(about["action_space"])["low"] == 7


@pytest.mark.slow
def test_limits_that_no_policy_meets_show_the_nearest(dial):
    with pytest.raises(
        sfdist.SfdistError, match=r"(?s)nearest.*low: -[345].*should be at least -1"
    ):
        sfdist.search(dial, FIRST, "at_least=[-1, -1]", "episodes=20")


@pytest.mark.slow
def test_the_result_is_of_episodes_that_chose_nothing(dial, monkeypatch):
    seeds, reset_seed = [], Suite.reset_seed
    monkeypatch.setattr(Suite, "reset_seed", lambda *a: seeds.append(reset_seed(*a)) or seeds[-1])
    sfdist.search(dial, FIRST, "at_most=[-4, null]", "episodes=5")
    assert len(set(seeds[-5:]) - set(seeds[:-5])) == 5


@pytest.mark.slow
def test_it_looks_among_the_trained_tasks_and_not_the_tested(tmp_path):
    sfdist.train(
        runs.small("env.id=toys:Dial-v0", "evaluation.tasks=simplex", f"run_dir={tmp_path}")
    )
    found = sfdist.search(tmp_path, "maximise=[-1, 0]", "episodes=2")
    assert found["returns"][0] < -17  # no task of the simplex turns the dial beyond 14


@pytest.mark.slow
def test_with_learned_features_the_w_is_inferred(tmp_path):
    own = "features.kind=reward", "features.dim=3", "tasks.kind=simplex", f"run_dir={tmp_path}"
    sfdist.train(runs.small(*own))
    found = sfdist.search(tmp_path, FIRST, "at_least=[null, 1]", "episodes=2")
    assert (found["returns"], found["stderr"], len(found["w"])) == ([0, 1], [0, 0], 3)
    for task in found["task"], found["w"]:
        assert main(["export", str(tmp_path), f"task={task}", f"out={tmp_path}/a.pt2"]) == 0
        assert torch.export.load(tmp_path / "a.pt2").module()(torch.tensor([0, 0]))[0] == 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "maximise: say what"),
        (["maximise=[1]"], "maximise: has length 1"),
        ([FIRST, "at_least=[3]"], "write null where there is no limit"),
        ([FIRST, "at_least=[3, 0]", "at_most=[2, 0]"], "is above at_most"),
        (["maximize=[1, 0]"], "Did you mean maximise"),
    ],
)
def test_a_bad_request_is_refused(settings, message, fork_run):
    with pytest.raises(sfdist.SfdistError, match=message):
        sfdist.search(fork_run.run_dir, *settings)


def test_two_limits_are_met_off_any_line_and_with_a_forecast_that_errs():
    """Returns lie on the unit sphere, so with two of them at 0.5 the first is at most 0.707."""
    rng = np.random.default_rng(0)

    def play(tasks, starts, episodes):
        shared = 0.1 * rng.normal(size=(episodes, 3))
        return tasks[:, None] + shared + 0.03 * rng.normal(size=(len(tasks), episodes, 3))

    aim = Aim(np.eye(3)[0], np.array([-np.inf, 0.5, 0.5]), np.full(3, np.inf))
    search = Search(aim, play, lambda tasks: 20 * tasks**2 + 3, 200, rng)
    tasks, are_within = zip(
        *(search.best_of(rng.dirichlet([1] * 3, 2000)) for _ in range(5)), strict=True
    )
    shares = np.array(tasks)[:, 0] / 0.707
    assert all(are_within)
    assert np.array(tasks)[:, 1:].min() > 0.485
    assert np.median(shares) > 0.95
    assert shares.min() > 0.9
