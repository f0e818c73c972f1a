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
    (["env.id=mo-mountaincarcontinuous-v0"], "has continuous actions"),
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
    ([HERE, "replay.capacity=1e12", "total_steps=1e12"], "replay.capacity: a shard of"),
    (["network.hidden=[1e6, 1e6]"], "network.hidden: training 1,000,001,000,000 weights needs"),
    (["learner.batch_size=1e10"], "learner.batch_size: an update on 10,000,000,000 rows needs"),
    pytest.param(
        [HERE, "learner.device=cuda"],
        "learner.device: cuda",
        marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
    ),
]


@pytest.mark.parametrize(("words", "message"), BAD_INPUT, ids=str)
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
