"""Every cell of the table in docs/limits.md."""

import json
import re
import signal

import gymnasium as gym
import kit
import numpy as np
import pytest
import ray
import runs

import sfdist
from sfdist.base.errors import InputError
from sfdist.training.recording import Recorder

BRIEF = (
    *("env.id=kit:Kit-v0", "total_steps=200", "replay.samples_per_insert=4"),
    *("network.hidden=[8]", "learner.batch_size=16", "gpi.samples=2"),
    *(
        "evaluation.tasks=[[1, 0], [1, -1]]",
        "evaluation.episodes=1",
        "evaluation.labelled_steps=50",
    ),
)
MASKS = "env.kwargs.masked=true", "env.action_mask=info:legal"
SETTINGS = {  # a heading stands for each of its lines
    "Masks": [MASKS],
    "Listed joint actions": [["env.kwargs.actions=joint"]],
    "Factored actions": [["env.kwargs.actions=factored"]],
    "Box actions": [["env.kwargs.actions=box"]],
    "`stack`": [["network.memory=stack"]],
    "`gru`": [["network.memory=gru"]],
    "Your own ψ": [["network.psi=kit:Bilinear"]],
    "Images": [["env.wrappers=[gymnasium.wrappers:RecordEpisodeStatistics]", "env.kwargs.side=18"]],
    "Features of kind `reward`, `laplacian`, `hilp`, `fb`, `td_jepa`": [
        [f"features.kind={kind}", "features.dim=2"]
        for kind in ("reward", "laplacian", "hilp", "fb", "td_jepa")
    ],
    "Features of kind `model`": [["features.kind=model"]],
    "The baselines `uvfa` and `printed`": [["baseline=uvfa"], ["baseline=printed"]],
    "A ψ for each task": [[f"baseline={b}"] for b in ("per_task", "best_at_start", "test_task")],
    "Ray": [["collectors.count=2", "collectors.cpus=0.25", "replay.shards=2"]],
    "Resuming": [[]],
}

REFUSALS = {
    "Box actions": "are continuous",
    "Features of kind `model`": "too many joint",
    "A ψ for each task": "its own network",
}


def cells():
    page = (runs.ROOT / "docs/limits.md").read_text().split("## What works with what")[1]
    lines = re.findall(r"^\|(.*)\|$", page.split("\n## ")[0], re.MULTILINE)
    (_, *columns), _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    for row, *verdicts in rows:
        for column, verdict in zip(columns, verdicts, strict=True):
            for number, settings in enumerate(SETTINGS[row] if verdict else []):
                both = *settings, *SETTINGS[column][0]
                is_quick = verdict == "refused" or row == "Masks"
                marks = () if is_quick else pytest.mark.slow
                yield pytest.param(row, both, verdict, id=f"{row} {number} {column}", marks=marks)


@pytest.fixture(scope="module")
def cluster():
    ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False)
    yield
    ray.shutdown()


def train(run_dir, settings):
    return sfdist.train(runs.small(*BRIEF, *settings, f"run_dir={run_dir}"))


def final_digests(run_dir):
    return json.loads(max(run_dir.glob("checkpoints/*/manifest.json")).read_text())["sha256"]


@pytest.mark.parametrize(("row", "settings", "verdict"), list(cells()))
def test_a_cell(row, settings, verdict, tmp_path, request, monkeypatch):
    run_dir = tmp_path / "run"
    if verdict == "refused":
        with pytest.raises(InputError, match=REFUSALS[row]):
            train(run_dir, settings)
        assert not list(tmp_path.glob("run/*"))
        return
    assert verdict == "yes"
    if row == "Ray":
        request.getfixturevalue("cluster")
    summary = train(run_dir, settings).summary
    assert summary["updates"] == 50

    # The loaded agent, in a plain loop, earns what RLlib's runner found.
    plan, agent = runs.plan(*BRIEF, *settings), sfdist.load(run_dir)
    first = next(each for each in summary["tasks"] if each["candidates"] == summary["candidates"])
    env = gym.make("Kit-v0", **plan.config.env.kwargs)
    played = kit.play(agent, env, first.get("w", [1, 0]), plan.suite.reset_seed(0, 0))
    assert sum(0.5**t * r[0] for t, (_, r) in enumerate(played)) == pytest.approx(
        first["return"], abs=1e-4
    )
    assert np.isfinite(summary["eval/return"])

    if row == "Resuming":
        collected = Recorder.collected

        def stop_halfway(self, report):
            collected(self, report)
            if self.progress.env_steps >= 100:
                signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Recorder, "collected", stop_halfway)
            train(tmp_path / "stopped", settings)
        assert final_digests(train(tmp_path / "stopped", settings).run_dir) == final_digests(
            run_dir
        )
