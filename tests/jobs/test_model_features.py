import json

import numpy as np
import pytest
import ray
import runs

import sfdist
from sfdist import tabular
from sfdist.cli import main


def run(run_dir, *settings):
    quiet = ("wandb.mode=disabled", "transfer.count=0")
    assert main(["model-features", *quiet, *settings, f"run_dir={run_dir}"]) == 0
    return json.loads((run_dir / "summary.json").read_text())


@pytest.mark.slow
def test_the_column_world_end_to_end(tmp_path):
    launch = (runs.ROOT / "launch/model_features.py", "wandb.mode=offline", f"run_dir={tmp_path}")
    code, output = runs.python(*launch, "transfer.count=3")
    assert code == 0, output
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["partition"] == 30 * [0, 1, 2]
    assert max(summary["value_errors"].values()) < summary["bound"] < 1e-9
    same, moved = (
        [trial["optimal"] for trial in summary["transfer"] if trial["partition"] == change]
        for change in ("same", "moved")
    )
    assert max(same) < 1e-9 < 0.1 < max(moved)

    model, mdp = tabular.ModelFeatures.load(tmp_path), tabular.load_mdp("column-world")
    assert model.bound(mdp) == pytest.approx(summary["bound"], rel=0.5)
    assert model.errors(mdp) == pytest.approx((summary["reward_error"], summary["successor_error"]))
    assert runs.rows(tmp_path)[-1]["bound"] == summary["bound"]
    assert len(list(tmp_path.glob("figures/*.png"))) == 3
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/images/*.png"))) == 3
    with pytest.raises(sfdist.SfdistError, match="holds no agent"):
        sfdist.load(tmp_path)


@pytest.mark.parametrize(
    ("dim", "note", "is_exact"), [(2, "dim=2 is too small", False), (7, "dim=7 is too large", True)]
)
def test_a_wrong_dim_is_named(tmp_path, capsys, dim, note, is_exact):
    summary = run(tmp_path, f"dim={dim}")
    assert note in capsys.readouterr().out
    assert summary["partition_is_exact"] == is_exact
    assert all(
        error <= summary["policy_bounds"][name] for name, error in summary["value_errors"].items()
    )


def test_rewards_that_a_huge_one_hides_are_named_and_a_lower_tolerance_parts_them(tmp_path):
    np.savez(tmp_path / "m.npz", transitions=2 * [np.eye(3)], rewards=[[0, 1, 1], 3 * [-1e9]])
    (note,) = run(tmp_path / "a", f"mdp={tmp_path}/m.npz")["notes"]
    assert "differ by 1 count as equal" in note
    assert run(tmp_path / "b", f"mdp={tmp_path}/m.npz", "tolerance=1e-11")["partition"] == [0, 1, 1]


def test_an_mdp_with_no_reward_is_named(tmp_path, capsys):
    np.savez(tmp_path / "m.npz", transitions=[np.eye(3)], rewards=np.zeros((1, 3)))
    summary = run(tmp_path, f"mdp={tmp_path}/m.npz", "dim=2", "transfer.count=2")
    assert "has no reward" in capsys.readouterr().out
    assert (summary["partition"], summary["transfer"]) == ([0, 0, 0], [])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("mdp=colum-world", "Did you mean column-world?"),
        ("mdp=FrozenLak-v1", "Did you mean FrozenLake-v1?"),
        ("mdp=CartPole-v1", "has no table P"),
        ("mdp=missing.npz", "mdp=missing.npz: No such file"),
        ("mdp=trip", "need rewards [actions, states]"),
        ("mdp_kwargs.row=3", "takes no argument row; it takes rows, columns"),
        ("gamma=1", "gamma: should be less than 1"),
        ("dims=3", "Did you mean dim?"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, capsys, setting, message):
    assert main(["model-features", setting, f"run_dir={tmp_path}/run"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_transfer_on_ray_equals_transfer_here(tmp_path, capsys):
    settings = ("mdp=random", "transfer.count=4")
    here = run(tmp_path / "here", *settings)["transfer"]
    with ray.init(address="local", num_cpus=2, include_dashboard=False):
        there = run(tmp_path / "there", *settings)["transfer"]
    assert "Running 8 Ray tasks" in capsys.readouterr().out
    assert there == [pytest.approx(trial, abs=1e-9) for trial in here]


def test_a_run_folder_of_format_1_opens():
    model = tabular.ModelFeatures.load(runs.ROOT / "tests/fixtures/format-1-model-features")
    assert model.phi.tolist() == 2 * np.eye(3).tolist()
    np.testing.assert_allclose(model.rewards, 4 * [[0, 0, 1]], atol=1e-12)
    np.testing.assert_allclose(model.transitions[2], np.eye(3)[[1, 2, 2]], atol=1e-12)
