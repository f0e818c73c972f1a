"""The method of docs/own-method.md, which lies outside the package."""

import json
import re
import signal

import learners
import numpy as np
import pytest
import ray
import runs
import torch
import yaml
from recorded import CpuRecorder

import sfdist
from sfdist.cli import main
from sfdist.jobs.collect import collect
from sfdist.training.recording import Recorder

PAGE = (runs.ROOT / "docs/own-method.md").read_text()
OWN = "method.kind=double:DoubleSf", "tasks.kind=simplex"


@pytest.fixture(autouse=True)
def module(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "own method"
    folder.mkdir(exist_ok=True)
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(code)
    monkeypatch.syspath_prepend(folder)


def train(run_dir, *settings):
    return sfdist.train(runs.small(*OWN, f"run_dir={run_dir}", *settings))


def digests(run_dir):
    return json.loads(max(run_dir.glob("checkpoints/*/manifest.json")).read_text())["sha256"]


@pytest.mark.slow
def test_it_learns_the_exact_psi_and_logs_its_own_metrics(tmp_path):
    summary = train(tmp_path, "total_steps=4000", "method.kwargs.huber=5").summary
    assert summary["eval/score"] == pytest.approx(1)
    # From the middle, the wanted end is two steps away, or four after a step the wrong way.
    psi = sfdist.load(tmp_path).successor_features(0, [1, 0])
    np.testing.assert_allclose(psi, [[0.5, 0], [0.125, 0]], atol=0.06)
    assert {"learner/psi_loss", "learner/largest_error"} <= runs.rows(tmp_path)[0].keys()
    saved = json.loads(max(tmp_path.glob("checkpoints/*/agent.json")).read_text())
    assert saved["settings"] == {"huber": 5}


@pytest.mark.parametrize("case", ["usfa", "actor", "reward", "gru", "masks"])
def test_it_may_be_captured_with_any_actions_features_or_memory(case, tmp_path):
    settings, weights = [*learners.settings_of(case, tmp_path), *OWN], []
    for recorder in (None, CpuRecorder()):
        learner, _ = learners.start(*settings)
        if recorder:
            learner.capture_with(recorder)
        learner.train(30)
        weights.append(learner.model.weights())
    assert learner.runner.captures
    np.testing.assert_equal(*weights)


@pytest.mark.slow
def test_it_resumes_bit_for_bit_and_keeps_its_settings(tmp_path, monkeypatch):
    collected, settings = Recorder.collected, ("total_steps=600", "method.kwargs.huber=0.01")

    def stop_halfway(self, report):
        collected(self, report)
        if self.progress.env_steps >= 300:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Recorder, "collected", stop_halfway)
        train(tmp_path / "stopped", *settings)
    with pytest.raises(sfdist.SfdistError, match=r"method.kwargs: was \{'huber': 0.01\}"):
        train(tmp_path / "stopped", "total_steps=600", "method.kwargs.huber=2")
    train(tmp_path / "stopped", "total_steps=600")
    assert digests(tmp_path / "stopped") == digests(train(tmp_path / "whole", *settings).run_dir)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("method.kwargs.hubre=1", "method.kwargs.hubre: .* Did you mean huber"),
        ("method.kwargs.huber=wide", "method.kwargs.huber: should be a valid number"),
        ("method.kind=double:torch", "method.kind: double:torch is not a class"),
        ("method.kind=kit:Bilinear", "must be a subclass of sfdist.Method"),
        ("baseline=uvfa", "unset method.kind"),
        ("features.kind=fb", "needs a method that sets trains_features"),
    ],
)
def test_what_does_not_fit_it_is_refused(setting, message):
    with pytest.raises(sfdist.SfdistError, match=message):
        runs.plan(*OWN, setting)


def test_a_method_that_leaves_the_actor_untrained_is_refused():
    class NoActor(sfdist.Method):
        def __init__(self, model, run):
            super().__init__(model, run)
            self.steps = [sfdist.Step("psi", torch.zeros, [model.psi], 1.0)]

    config = runs.small(*learners.KIT, learners.BOX)
    config.method.kind = NoActor
    with pytest.raises(sfdist.SfdistError, match=r"no step of .* has model\.actor"):
        runs.Plan.check(config)


@pytest.mark.slow
def test_it_trains_on_two_learners_resumes_exports_and_is_swept(tmp_path):
    two = "collectors.count=1", "learner.count=2", "learner.cpus=0.5"
    (sweep := tmp_path / "sweep.yaml").write_text(re.findall("```yaml\n(.*?)```", PAGE, re.S)[0])
    with ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False):
        train(tmp_path / "run", "collectors.count=0", "total_steps=1500")
        summary = train(tmp_path / "run", *two, "total_steps=4000").summary
        brief = "total_steps=600", "collectors.count=0", "wandb.mode=disabled"
        brief += "evaluation.tasks=simplex", "evaluation.num_tasks=2"
        main(["sweep", str(sweep), f"run_dir={tmp_path}/sweep", *brief])
    assert (summary["updates"], summary["eval/score"]) == (1000, pytest.approx(1))
    runs.assert_one_history(tmp_path / "run", 4000)

    main(["export", str(tmp_path / "run"), f"out={tmp_path}/agent.pt2"])
    policy = torch.export.load(tmp_path / "agent.pt2").module()
    assert policy(torch.zeros(2, dtype=torch.long), torch.eye(2)).tolist() == [7, 8]

    trials = tmp_path.glob("sweep/*/summary.json")
    agents = [max(path.parent.glob("checkpoints/*/agent.json")) for path in trials]
    assert sorted(json.loads(path.read_text())["settings"]["huber"] for path in agents) == [1, 5]


def test_the_zero_shot_example_trains_its_features_under_the_keys_of_fb(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    collect("four-rooms-grid", ["out=data/grid", "steps=600"])
    sweep = yaml.safe_load(re.findall("```yaml\n(.*?)```", PAGE, re.S)[1])
    variants = (sweep["overrides"] | keys for keys in sweep["variants"].values())
    given = ([f"{key}={value}" for key, value in keys.items()] for keys in variants)
    fb, ours = (runs.Plan.check(sfdist.load_config(None, *g, "network.hidden=[16]")) for g in given)
    for section in "data", "learner":
        assert (
            getattr(ours.config, section).model_dump() == getattr(fb.config, section).model_dump()
        )
    learner = ours.learner(ours.shard(0))
    first, *_, last = (learner.train(32)["learner/slowness_loss"] for _ in range(4))
    assert last < first
