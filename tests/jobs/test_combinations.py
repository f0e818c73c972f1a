"""Every cell of the table in docs/limits.md, in few runs that each mix many of them."""

import itertools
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
KINDS = "reward", "laplacian", "hilp", "fb", "td_jepa"
# A run takes at most one choice from each of these.
AXES = (
    {"Masks": ["env.kwargs.masked=true", "env.action_mask=info:legal"]},
    {
        "Listed joint actions": ["env.kwargs.actions=joint"],
        "Factored actions": ["env.kwargs.actions=factored"],
        "Box actions": ["env.kwargs.actions=box"],
    },
    {"stack": ["network.memory=stack"], "gru": ["network.memory=gru"]},
    {"Your own ψ": ["network.psi=kit:Bilinear"]},
    {"Images": ["env.wrappers=[gymnasium.wrappers:RecordEpisodeStatistics]", "env.kwargs.side=18"]},
    {kind: [f"features.kind={kind}", "features.dim=2"] for kind in KINDS}
    | {"model": ["features.kind=model"]}
    | {
        name: [f"baseline={name}"]
        for name in ("uvfa", "printed", "per_task", "best_at_start", "test_task")
    },
    {"Ray": ["collectors.count=2", "collectors.cpus=0.25", "replay.shards=2"], "Resuming": []},
)
SETTINGS = {name: settings for axis in AXES for name, settings in axis.items()}
REFUSALS = {"Box actions": "are continuous", "model": "too many joint"}


def pairs(verdict):
    """A heading stands for each name that it has as code."""
    page = (runs.ROOT / "docs/limits.md").read_text().split("## What works with what")[1]
    lines = re.findall(r"^\|(.*)\|$", page.split("\n## ")[0], re.MULTILINE)
    (_, *columns), _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    for row, *verdicts in rows:
        for column, given in zip(columns, verdicts, strict=True):
            assert given in {"", "yes", "refused"}
            if given == verdict:
                yield from (
                    (each, column.strip("`")) for each in re.findall("`(.+?)`", row) or [row]
                )


def mixes():
    """Greedily, the smallest mix that covers most of the pairs that are left."""
    left, refused = (set(map(frozenset, pairs(verdict))) for verdict in ("yes", "refused"))
    every = (tuple(filter(None, mix)) for mix in itertools.product(*([None, *a] for a in AXES)))
    held = {mix: set(map(frozenset, itertools.combinations(mix, 2))) for mix in every}
    allowed = sorted((mix for mix in held if not held[mix] & refused), key=len)
    while left:
        mix = max(allowed, key=lambda mix: len(held[mix] & left))
        assert held[mix] & left, left
        left -= held[mix]
        yield pytest.param(mix, id=", ".join(mix))


def settings_of(mix):
    return [each for name in mix for each in SETTINGS[name]]


@pytest.fixture(scope="module")
def cluster():
    ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False)
    yield
    ray.shutdown()


def train(run_dir, settings):
    return sfdist.train(runs.small(*BRIEF, *settings, f"run_dir={run_dir}"))


def final_digests(run_dir):
    return json.loads(max(run_dir.glob("checkpoints/*/manifest.json")).read_text())["sha256"]


@pytest.mark.parametrize("pair", list(pairs("refused")), ids=", ".join)
def test_a_refused_pair_writes_nothing(pair, tmp_path):
    with pytest.raises(InputError, match=REFUSALS.get(pair[0], "its own network")):
        train(tmp_path / "run", settings_of(pair))
    assert not list(tmp_path.glob("run/*"))


@pytest.mark.slow
@pytest.mark.parametrize("mix", list(mixes()))
def test_a_mix(mix, tmp_path, request, monkeypatch):
    run_dir, settings = tmp_path / "run", settings_of(mix)
    if "Ray" in mix:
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

    if "Resuming" in mix:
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
