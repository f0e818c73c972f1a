import pytest
import runs
import torch

from sfdist.cli import main

HERE = "collectors.count=0"
BAD_INPUT = [
    (["gama=0.9"], "gama: no such key. Did you mean gamma?"),
    (["--learning_rate=1"], "Did you mean learner.learning_rate?"),
    (["gamma=1.5"], "gamma: should be less than or equal to 1, not 1.5"),
    (["seed=1", "gamma", "0.5"], "gamma: write settings as key=value"),
    (["four-rom"], "four-rom: no such file or preset. Did you mean four-room?"),
    (["missing.yaml"], "missing.yaml: no such file"),
    (["env.id=four-rooms-v0"], "Did you mean four-room-v0?"),
    (["env.id=nowhere:Env-v0"], "env.id: cannot import nowhere"),
    (["env.kwargs.size=3"], "env.kwargs: "),
    (["env.id=water-reservoir-v0"], "TransformAction"),
    (["env.id=CartPole-v1"], "a scalar, but features.kind=given needs a vector reward"),
    (["env.cumulants=info:parts"], "has no key 'parts'"),
    (["env.cumulants=toys:absent"], "env.cumulants: cannot import toys:absent"),
    (["tasks.kind=spere"], "Did you mean sphere?"),
    (["tasks.kind=fixed", "tasks.fixed=[[1, 0]]"], "tasks.fixed: task 1, [1.0, 0.0], has length 2"),
    (["tasks.fixed=[[1, 0, 0]]"], "tasks.fixed needs tasks.kind=fixed"),
    (["tasks.kind=toys:Cone"], "tasks.kind: cannot build toys:Cone"),
    (["evaluation.tasks=[[1, 0, 0], [1]]"], "evaluation.tasks: task 2"),
    (["evaluation.tasks=[[0, 0, 0]]"], "rewards nothing"),
    (["evaluation.tasks=none.yaml"], "evaluation.tasks: none.yaml: No such file"),
    (["evaluation.tasks=[1, 0, 0]"], "for a single task write [[1, 0, 0]]"),
    (["network.encoder=toys:Forgetful"], "Keep random tensors with register_buffer"),
    (["wandb.project=me/mine"], "A team goes in wandb.entity"),
    (["env.kwargs.max_episode_steps=5"], "set env.max_episode_steps"),
    (["features.dim=8"], "features.dim: "),
    (["replay.shards=2"], "replay.shards: 2 shards need as many collectors"),
    ([HERE, "replay.capacity=1e12", "total_steps=1e12"], "replay.capacity: a replay of"),
    (["network.hidden=[1e6, 1e6]"], "network.hidden: 1,000,238,000,015 weights, with 15 outputs"),
    (["learner.batch_size=1e7"], "learner.batch_size: an update on 10,000,000 rows needs"),
    (["learner.batch_size=1e10"], "learner.batch_size: should be less than or equal to 10000000"),
    (["collectors.envs=1e10"], "collectors.envs: should be less than or equal to 10000,"),
    (["evaluation.episodes=1e6"], "more than the limit of 5,000,000 in all"),
    (["env.id=toys:Wide-v0", "env.kwargs={actions: 1e6, dim: 1e4}"], "actions times the features"),
    (["env.kwargs.a=" + "[" * 200 + "]" * 200], "deeper than the limit of 20 levels"),
    (["features.source=gs://bucket/run"], "begins a URI"),
    (["wandb.name=caf\udce9"], "not UTF-8"),
    (["env.id=slips:NoSpace-v0"], "it has no observation_space"),
    (["env.id=slips:PlainDict-v0"], "is of type dict; wrap it in gymnasium.spaces.Dict"),
    (["env.id=slips:CountOfActions-v0"], "its action_space is of type int"),
    (["env.id=slips:NoInfo-v0"], "reset must return (observation, info)"),
    (["env.id=slips:ListAlone-v0"], "reset must return (observation, info)"),
    (["env.id=slips:NoSeed-v0"], "reset must take (self, *, seed=None, options=None)"),
    (["env.id=slips:FourValues-v0"], "step must return (observation, reward, terminated"),
    (["env.id=slips:NoReturn-v0"], "step must return"),
    (["env.id=slips:NoStep-v0"], "step must return"),
    (["env.id=slips:NoBase-v0"], "must inherit from the gymnasium.Env"),
    (["env.id=slips:NeedsSize-v0"], "missing 1 required positional argument: 'size'"),
    (["env.id=slips:WrongShape-v0"], "its shape is (3,), not (2,)"),
    (["env.id=slips:Column-v0"], "of shape (2, 1), not a vector"),
    (["env.id=slips:Empty-v0"], "has an empty part"),
    pytest.param(
        [HERE, "learner.device=cuda"],
        "learner.device: cuda",
        marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
    ),
]


@pytest.mark.parametrize(("words", "message"), BAD_INPUT, ids=lambda each: ascii(each)[:60])
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, capsys, words, message):
    assert main(["train", *words, f"run_dir={tmp_path}/run"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_help_imports_nothing_heavy():
    code, output = runs.python("-X", "importtime", runs.ROOT / "launch/usfa.py", "--help")
    assert code == 0
    assert "usage: sfdist train" in output
    assert not any(f" {name}\n" in output for name in ("torch", "ray", "numpy"))
