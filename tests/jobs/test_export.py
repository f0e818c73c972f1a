"""Exported policies against the agent, in whole episodes that the agent plays."""

import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import runs
import stored
import torch

import sfdist
from sfdist.cli import main
from sfdist.jobs import export

KIT = "env.id=kit:Kit-v0", "evaluation.tasks=[[1, 0]]", "evaluation.labelled_steps=50"
BRIEF = "total_steps=800", "network.hidden=[16, 16]", "evaluation.episodes=1", "gpi.samples=3"
MASKED, BOX = "env.kwargs.masked=true", "env.kwargs.actions=box"
CASES = {
    "masks in the info": [MASKED, "env.action_mask=info:legal", "tasks.kind=simplex"],
    "joint": [MASKED, "env.action_mask=obs:legal", "env.kwargs.actions=joint", "baseline=uvfa"],
    "factored": [MASKED, "env.action_mask=obs:legal", "env.kwargs.actions=factored"],
    "binary, with a stack of images": [
        "env.kwargs={actions: binary, side: 18}",
        "network.memory=stack",
    ],
    "box, with a gru": [BOX, "network.memory=gru", "tasks.kind=fixed"],
    "own psi, learned features": ["network.psi=kit:Bilinear", "features.kind=reward"],
    "routes for a box": [BOX, "features.kind=laplacian", "features.dim=3", "gpi.candidates=routes"],
    "fb": ["features.kind=fb", "features.dim=3"],
    "one policy": ["baseline=best_at_start"],
}


def exported(run_dir, suffix):
    """A function from the inputs by name to the list of outputs."""
    path = run_dir / "new" / f"a{suffix}"
    assert main(["export", str(run_dir), f"out={path}"]) == 0
    assert str(runs.ROOT).encode() not in path.read_bytes()
    if suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return lambda inputs: session.run(None, inputs)
    module = torch.export.load(path).module()

    def run(inputs):
        found = module(*map(torch.tensor, inputs.values()))
        return [each.numpy() for each in (found if isinstance(found, tuple) else [found])]

    return run


def assert_same_actions(found, wanted):
    assert (found.shape, found.dtype) == (np.shape(wanted), np.asarray(wanted).dtype)
    assert len(np.unique(wanted, axis=0)) > 1
    is_same = np.isclose(found, wanted, atol=1e-4).reshape(len(found), -1).all(1)
    assert is_same.mean() > 0.99  # rounding may break a tie


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*outside the tasks")
@pytest.mark.parametrize(
    ("name", "suffix"), [*((name, ".onnx") for name in CASES), ("box, with a gru", ".pt2")]
)
def test_each_kind_of_agent(tmp_path, capsys, name, suffix):
    config = runs.small(*KIT, *BRIEF, *CASES[name], f"run_dir={tmp_path}")
    agent = sfdist.load(sfdist.train(config).run_dir)
    run, printed = exported(tmp_path, suffix), capsys.readouterr().out
    size = printed.partition("  memory: float32 [B, ")[2].partition("]")[0]
    ws = np.random.default_rng(0).normal(size=(7, agent.dim)).astype(np.float32)
    envs = [gym.make("Kit-v0", max_episode_steps=99, **config.env.kwargs) for _ in ws]
    steps, episodes = [e.reset(seed=i) for i, e in enumerate(envs)], list(map(agent.episode, ws))
    memory, found, wanted = {"memory": np.zeros((7, int(size)), np.float32)} if size else {}, [], []
    for _ in range(8):
        kinds = {"picture": np.uint8, "place": np.float32, "legal": np.int64}
        inputs = {f"obs.{k}": np.array([s[0][k] for s in steps], kinds[k]) for k in kinds}
        masks = [s[-1]["legal"][0] if "info" in name else None for s in steps]
        given = {"mask": np.array(masks)} if "info" in name else {}
        actions, *carried = run(inputs | {"w": 3 * ws} | given | memory)
        memory = dict(zip(memory, carried, strict=True))
        found += list(actions)
        wanted += [e.act(s[0], mask) for e, s, mask in zip(episodes, steps, masks, strict=True)]
        steps = [env.step(action) for env, action in zip(envs, wanted[-7:], strict=True)]
    assert_same_actions(np.array(found), wanted)


@pytest.mark.slow
def test_entries_that_never_varied_do_not_spoil_the_policy(tmp_path):
    arrays = stored.d4rl_arrays(stored.episodes([30] * 21))
    arrays["actions"] = (arrays["actions"][:, 0] > 0).astype(np.int64)
    for name in {"observations", "next_observations"} & set(arrays):
        arrays[name] = np.float64(arrays[name]) * [1, 0, 0] + [0, 0, 0.1]  # no float32 is 0.1
    arrays["rewards"] = np.eye(2)[arrays["actions"]] * arrays["observations"][:, :1]
    settings = f"data.path={stored.write_flat(tmp_path / 'steps.npz', arrays)}", "env.id=null"
    more = "total_updates=50", f"run_dir={tmp_path}/run"
    agent = sfdist.load(sfdist.train(runs.small(*settings, *more)).run_dir)
    obs, w = arrays["observations"][:500], np.random.default_rng(0).normal(size=(500, 2))
    found = exported(tmp_path / "run", ".onnx")({"obs": np.float32(obs), "w": np.float32(w)})[0]
    assert_same_actions(found, agent.act_batch(obs, w))


def clock_run(folder, dtype, *settings):
    """Of Unix times within a minute. Action 1 pays in its first half."""
    rng = np.random.default_rng(0)
    second, action, ones = rng.uniform(0, 60, (2000, 1)), rng.integers(2, size=2000), np.ones(2000)
    obs = (1.7e9 + second).astype(dtype) * (10**4 if dtype == np.int64 else 1)
    arrays = {"observations": obs, "actions": action, "terminals": ones, "timeouts": 0 * ones}
    arrays["rewards"] = np.c_[action == (second[:, 0] < 30), action]
    data = f"data.path={stored.write_flat(folder / 'steps.npz', arrays)}", "env.id=null"
    run = sfdist.train(runs.small(*data, "total_updates=150", f"run_dir={folder}/run", *settings))
    return run.run_dir, obs, second[:, 0] < 30


@pytest.mark.parametrize(
    ("dtype", "suffix", "memory"),
    [
        (np.float64, ".pt2", "none"),
        pytest.param(np.float64, ".onnx", "stack", marks=pytest.mark.slow),
        pytest.param(np.int64, ".onnx", "none", marks=pytest.mark.slow),
    ],
)
def test_a_signal_that_float32_would_lose_keeps_its_digits(dtype, suffix, memory, tmp_path):
    run_dir, obs, best = clock_run(tmp_path, dtype, f"network.memory={memory}")
    inputs = {"obs": obs, "w": np.tile(np.float32([1, 0]), (len(obs), 1))}
    inputs |= {"memory": np.zeros((len(obs), 4))} if memory == "stack" else {}
    assert (exported(run_dir, suffix)(inputs)[0] == best).mean() > 0.95


@pytest.mark.slow
def test_a_file_is_checked_on_what_the_run_has_seen(tmp_path, monkeypatch, capsys):
    run_dir, *_ = clock_run(tmp_path, np.float64)
    monkeypatch.setattr("sfdist.agent.graph._needs_64_bits", lambda *_: False)
    assert main(["export", str(run_dir), f"out={tmp_path}/a.pt2"]) == 1
    assert "of the observations that the run has seen" in capsys.readouterr().err


def test_a_file_that_acts_otherwise_is_not_written(fork_run, tmp_path, monkeypatch, capsys):
    def always_left(graph, about):
        return b"", lambda inputs: [np.full(len(inputs["w"]), 7)]

    monkeypatch.setitem(export._FORMATS, ".pt2", always_left)
    assert main(["export", str(fork_run.run_dir), f"out={tmp_path}/a.PT2"]) == 1
    assert "so it was not written" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_any_batch_size_with_no_sfdist(fork_run, tmp_path, capsys):
    assert main(["export", str(fork_run.run_dir), f"out={tmp_path}/a.pt2"]) == 0
    printed = capsys.readouterr().out
    assert f"written by torch {torch.__version__}" in printed
    assert "random inputs alone" not in printed
    program = """if True:
        import sys; sys.modules.update(sfdist=None, ray=None)
        import torch
        policy = torch.export.load("a.pt2").module()
        for ws in [[1, 0]], [[1, 0], [0, 1e-30], [3, 1]] * 100:
            print(policy(torch.zeros(len(ws)).long(), torch.tensor(ws).float())[:3].tolist())
    """
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert list(map(json.loads, output.splitlines())) == [[7], [7, 8, 7]]


@pytest.mark.slow
@pytest.mark.parametrize(("is_discrete", "kind"), [(True, "random"), (False, "fb")])
def test_an_agent_of_a_data_set_takes_obs_and_w(tmp_path, is_discrete, kind):
    arrays = stored.d4rl_arrays(stored.episodes([30] * 21))
    if is_discrete:
        arrays["actions"] = (arrays["actions"][:, 0] > 0).astype(np.int64)
    settings = f"data.path={stored.write_flat(tmp_path / 'steps.npz', arrays)}", "env.id=null"
    settings += f"features.kind={kind}", "features.dim=4"
    more = "total_updates=200", f"run_dir={tmp_path}/run"
    agent = sfdist.load(sfdist.train(runs.small(*settings, *more)).run_dir)
    rng = np.random.default_rng(0)
    obs, w = (rng.normal(size=(500, size)).astype(np.float32) for size in (3, 4))
    run = exported(tmp_path / "run", ".onnx")
    assert_same_actions(run({"obs": obs, "w": w})[0], agent.act_batch(obs, w))
    np.testing.assert_allclose(
        run({"obs": obs[:1], "w": w[:1]})[0][0], agent.act(obs[0], w[0]), atol=1e-4
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [("out=a.pt", "ends in .onnx or .pt2"), ("out=a.onnx", "pip install 'sfdist[onnx]'")],
)
def test_what_is_missing_is_named(fork_run, tmp_path, monkeypatch, capsys, setting, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert main(["export", str(fork_run.run_dir), setting]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
