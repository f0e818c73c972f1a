import json
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import hidden
import numpy as np
import pytest
import runs
import torch

import sfdist
from sfdist.agent.saved import read_agent
from sfdist.cli import main
from sfdist.config.schema import LearnerConfig
from sfdist.training import local
from sfdist.training.recording import Recorder

PLUG_INS = (
    "tasks.kind=toys:Cone",
    "tasks.kwargs.width=0.1",
    "network.encoder=toys:Lookup",
    "network.encoder_kwargs.size=6",
)


def weights(run_dir, *settings):
    sfdist.train(runs.small(f"run_dir={run_dir}", "total_steps=400", *settings))
    return {name: value.tobytes() for name, value in read_agent(run_dir)[1].weights.items()}


def test_a_run_learns_and_leaves_a_whole_folder(fork_run):
    rows = runs.rows(fork_run.run_dir)
    assert fork_run.summary == json.loads((fork_run.run_dir / "summary.json").read_text())
    assert fork_run.summary["eval/score"] == rows[-1]["eval/score"] == pytest.approx(1)
    steps = [row["env_steps"] for row in rows]
    assert steps == sorted(steps)
    assert steps[-1] == 4001
    ages = [row["snapshot_steps"] for row in rows if "snapshot_steps" in row]
    assert ages == [1536, 3008, 4001]
    assert [
        line["snapshot_steps"] for line in runs.rows(fork_run.run_dir, "evaluations.jsonl")
    ] == ages
    assert rows[-2]["system/replay_ratio"] == pytest.approx(16, rel=0.01)


@pytest.mark.parametrize(
    "settings", [("env.id=toys:Nested-v0", "env.kwargs.global_noise=1"), *runs.slow(PLUG_INS)]
)
def test_a_seed_repeats_bit_for_bit_however_often_it_is_evaluated(tmp_path, settings):
    first = weights(tmp_path / "a", *settings)
    assert first == weights(tmp_path / "b", *settings, "evaluation.every_steps=100")
    assert first != weights(tmp_path / "c", *settings, "seed=1")


def test_the_latest_agent_loads_while_the_run_goes_on(tmp_path, monkeypatch):
    ages, collected = [], Recorder.collected

    def collected_then_load(self, report):
        if self.progress.updates:
            ages.append(sfdist.load(tmp_path).env_steps)
        collected(self, report)

    monkeypatch.setattr(Recorder, "collected", collected_then_load)
    weights(tmp_path, "checkpoint.every_s=1e-9", "total_steps=256")
    assert ages == [64, 128, 192]


def test_agents_are_kept_on_request_and_picked_by_step(tmp_path):
    weights(tmp_path, "checkpoint.agent_every_steps=150")
    assert [sfdist.load(tmp_path, step).env_steps for step in (150, 300, None)] == [192, 320, 400]
    with pytest.raises(sfdist.SfdistError, match=r"no agent of step 200, only of \[64, 150, 300"):
        sfdist.load(tmp_path, step=200)
    assert main(["evaluate", str(tmp_path), "step=3e2"]) == 0
    assert json.loads(next(tmp_path.glob("evaluate/*")).read_text())["snapshot_steps"] == 320


def test_a_run_that_fails_at_once_gives_its_folder_back(tmp_path):
    with pytest.raises(sfdist.SfdistError, match="NaN or infinite reward"):
        weights(tmp_path, "env.id=toys:Faulty-v0", "env.kwargs.fault=nan reward")
    assert not list(tmp_path.iterdir())


def test_runs_get_new_folders_and_the_callers_config_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = runs.small("total_steps=1")
    folders = {sfdist.train(config).run_dir for _ in range(2)}
    assert folders == set((tmp_path / "sfdist_results").iterdir())
    assert len(folders) == 2
    assert config == runs.small("total_steps=1")


def test_a_config_that_skipped_validation_is_checked():
    with pytest.raises(sfdist.SfdistError, match="gamma"):
        sfdist.train(runs.small().model_copy(update={"gamma": 2}))


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_run_folder_of_each_format_opens(name):
    folder = runs.ROOT / "tests/fixtures" / name
    assert sfdist.load_config(folder / "config.yaml").env.id == "toys:Nested-v0"
    agent = sfdist.load(folder)
    for case in json.loads((folder / "expected.json").read_text()):
        assert agent.act(case["obs"], case["w"]) == case["action"]
        np.testing.assert_allclose(
            agent.successor_features(case["obs"], case["w"]), case["psi"], atol=1e-5
        )


@pytest.mark.slow
@pytest.mark.parametrize(("front", "is_beaten"), [(1, False), (0.8, True)])
def test_a_front_that_the_agent_beats_is_named(tmp_path, capsys, front, is_beaten):
    lamp = (
        "env.id=hidden:Lamp-v0",
        f"env.kwargs.front={front}",
        "tasks.kind=simplex",
        "evaluation.episodes=10",
    )
    summary = sfdist.train(runs.small(*lamp, "total_steps=800", f"run_dir={tmp_path}")).summary
    assert main(["report", str(tmp_path)]) == 0
    assert ("eval/optimum_is_approximate" in summary) == is_beaten
    assert ("score (approximate front)" in capsys.readouterr().out) == is_beaten
    assert ("approximate front" in (tmp_path / "report.html").read_text()) == is_beaten


@pytest.mark.parametrize("keys", ["tuples", "numpy", "mixed"])
def test_odd_keys_of_an_observation_are_saved_and_read_back(tmp_path, keys):
    weights(
        tmp_path, "env.id=hidden:Keyed-v0", f"env.kwargs.keys={keys}", "env.max_episode_steps=3"
    )
    assert sfdist.load(tmp_path).act(hidden.Keyed(keys).reset()[0], [0, 1]) == 1


def test_a_key_that_cannot_be_saved_is_refused():
    with pytest.raises(sfdist.SfdistError, match="which a checkpoint cannot hold"):
        runs.plan("env.id=hidden:Keyed-v0", "env.kwargs.keys=enum")


@pytest.mark.parametrize("name", ["summary.json", "pareto_front.json", "config.yaml"])
def test_a_file_that_is_cut_short_is_named(fork_run, tmp_path, capsys, name):
    run_dir = shutil.copytree(fork_run.run_dir, tmp_path / "run")
    whole = (run_dir / name).read_text()
    for length in (0, 7, len(whole) // 2):
        (run_dir / name).write_text(whole[:length])
        commands = [["report", str(run_dir)], ["train", f"run_dir={run_dir}"]]
        for command in commands[: 1 if "front" in name else 2]:
            assert main(command) == 2
            assert str(run_dir / name) in capsys.readouterr().err


@pytest.mark.parametrize("folder", ["az://bucket/run", "gs://bucket", "caf\udce9"])
def test_a_uri_or_an_odd_byte_is_no_folder(tmp_path, monkeypatch, capsys, folder):
    monkeypatch.chdir(tmp_path)
    for words in (["train", f"run_dir={folder}"], ["evaluate", folder], ["report", folder]):
        assert main(words) == 2
        assert re.search("begins a URI|not UTF-8", capsys.readouterr().err)
    for call in (sfdist.load, lambda path: sfdist.Config(run_dir=Path(path))):
        with pytest.raises(sfdist.SfdistError):
            call(folder)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("after", [0, 99])
def test_a_step_that_hangs_ends_the_run_and_says_where(tmp_path, after):
    hang = "env.id=toys:Faulty-v0", "env.kwargs.fault=hang", f"env.kwargs.after={after}"
    with pytest.raises(sfdist.SfdistError, match=r"has spent 0.5 s in one step, at .*toys.py:"):
        weights(tmp_path, *hang, "timeout_s=0.5", "total_steps=1000")


def test_a_gpu_that_torch_cannot_use_is_left_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("no kernel image")))
    assert local._device(LearnerConfig(device="auto")) == "cpu"
    with pytest.raises(sfdist.SfdistError, match="cuda was asked for, but no kernel image"):
        local._device(LearnerConfig(device="cuda"))
