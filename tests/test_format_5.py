"""Runs that the release of format 5 wrote, for every class of model, through the public API alone.

Each folder's `expected.json` holds what that release's agent answered. These files never change.
"""

import json
import shutil

import numpy as np
import pytest
import ray
import runs
import torch
from pyarrow.fs import LocalFileSystem
from ray.rllib.core.rl_module import RLModule

import sfdist

UNFINISHED = sorted(runs.ROOT.glob("tests/fixtures/format-5-unfinished/*"))
FINISHED = sorted(runs.ROOT.glob("tests/fixtures/format-5-finished/*"))
QUICK = "default", "continuous", "fb_data"  # of the runs that are trained on
ONE_PROCESS = "collectors.count=0", "replay.shards=1"

pytestmark = pytest.mark.filterwarnings("ignore:w = .* lies outside")


def name_of(folder):
    return f"{folder.parent.name.removeprefix('format-5-')}/{folder.name}"


def mostly_slow(folders):
    return [pytest.param(f, marks=() if f.name in QUICK else pytest.mark.slow) for f in folders]


def named(folders, *names):
    return [folder for folder in folders if folder.name in names]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text())


def copy_of(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "run")


def assert_close(found, wanted, what):
    """A null stands for NaN, which is the forecast of an agent that has none."""
    wanted = np.array(wanted, float)
    assert np.shape(found) == wanted.shape, what
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, err_msg=what)


def go_on(run_dir, *settings):
    data = [f"data.path={path}" for path in run_dir.glob("data.npz")]
    config = sfdist.load_config(run_dir / "config.yaml", f"run_dir={run_dir}", *data, *settings)
    return sfdist.train(config).summary


def assert_goes_on(folder, run_dir, *settings, end):
    """From where it was, and not from the start, with the rows that it had logged left alone."""
    expected, before = expected_of(folder), runs.rows(run_dir)
    summary = go_on(run_dir, *settings)
    assert (summary["env_steps"], summary["updates"]) == (end["env_steps"], end["updates"])
    assert sfdist.load(run_dir).env_steps == (end["env_steps"] or end["updates"])

    starts = [start["env_steps"] for start in runs.rows(run_dir, "starts.jsonl")]
    assert starts == [0, expected["saved"]["env_steps"]]
    rows = runs.rows(run_dir)
    assert rows[: len(before)] == before
    for key in "env_steps", "updates":
        counts = [row[key] for row in rows if key in row] or [0]
        assert counts == sorted(counts)
        assert counts[-1] == end[key]
    later = [row["updates"] for row in rows[len(before) :] if "updates" in row]
    assert later[0] >= expected["saved"]["updates"]


def test_no_run_is_missing():
    assert (len(UNFINISHED), len(FINISHED)) == (23, 11)


@pytest.mark.parametrize("folder", UNFINISHED + FINISHED, ids=name_of)
def test_its_agent_answers_the_same(folder, tmp_path):
    agent, expected = sfdist.load(copy_of(folder, tmp_path)), expected_of(folder)
    observations, masks, taken = expected["observations"], expected["masks"], expected["taken"]
    steps = list(zip(observations, masks or [None] * len(observations), strict=True))
    assert agent.env_steps == (expected["saved"]["env_steps"] or expected["saved"]["updates"])

    for case in expected["tasks"]:
        w = case["w"]
        for choice, actions in case["actions"].items():
            episode = agent.episode(w, choice)
            found = [episode.act(obs, mask) for obs, mask in steps]
            assert_close(found, actions, f"the actions for {w} by {choice}")
        for choice, returns in case.get("predicted_returns", {}).items():
            found = [agent.predicted_returns(obs, w, choice, mask) for obs, mask in steps[:2]]
            assert_close(found, returns, f"the predicted returns for {w} by {choice}")
        if "successor_features" in case:
            found = [agent.successor_features(obs, w) for obs in observations[:2]]
            assert_close(found, case["successor_features"], f"psi for {w}")
        if "successor_features_of_taken" in case:
            found = [agent.successor_features(observations[i], w, taken[i]) for i in range(2)]
            assert_close(found, case["successor_features_of_taken"], f"psi of an action for {w}")
    if "features" in expected:
        found = list(map(agent.features, observations, taken, observations[1:]))
        assert_close(found, expected["features"], "features")
    for name in expected.keys() & {"goal_task", "state_features"}:
        assert_close(list(map(getattr(agent, name), observations)), expected[name], name)


@pytest.mark.parametrize("folder", named(FINISHED, "default", "fb"), ids=name_of)
def test_its_rllib_module_acts_the_same(folder, tmp_path):
    module = RLModule.from_checkpoint(copy_of(folder, tmp_path) / "rllib", LocalFileSystem())
    expected = expected_of(folder)
    observations = torch.tensor(expected["observations"])
    for case in expected["tasks"]:
        obs = {"observation": observations, "w": torch.tensor([case["w"]] * len(observations))}
        found = module.forward_inference({"obs": obs})["actions"]
        assert found.tolist() == case["actions"][expected["candidates"]]


@pytest.mark.parametrize("folder", mostly_slow(UNFINISHED), ids=name_of)
def test_it_goes_on_to_its_end(folder, tmp_path):
    assert_goes_on(folder, copy_of(folder, tmp_path), *ONE_PROCESS, end=expected_of(folder)["end"])


@pytest.mark.slow
def test_two_shards_go_on_on_ray(tmp_path):
    (folder,) = named(UNFINISHED, "two_shards")
    ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False)
    try:
        assert_goes_on(folder, copy_of(folder, tmp_path), end=expected_of(folder)["end"])
    finally:
        ray.shutdown()


@pytest.mark.parametrize("folder", mostly_slow(FINISHED), ids=name_of)
def test_it_can_be_made_longer(folder, tmp_path):
    end = {key: count * 3 // 2 for key, count in expected_of(folder)["end"].items()}
    steps, updates = end["env_steps"], end["updates"]
    length = f"total_steps={steps}" if steps else f"total_updates={updates}"
    assert_goes_on(folder, copy_of(folder, tmp_path), length, end=end)
