"""Every command with a bucket in place of a folder."""

import json
import os
import signal

import numpy as np
import pytest
import runs
import stored
from processes import Running, wait_until
from ray.cluster_utils import Cluster
from s3_server import KEY_ID, SECRET

import sfdist
from sfdist.cli import main
from sfdist.storage import checkpoint, run_folder

pytestmark = pytest.mark.system


def copy_of(prefix, folder):
    for key in prefix.objects():
        (prefix / key).download(folder / key)
    return folder


def digests(run_dir):
    return json.loads(checkpoint.newest_folder(run_dir).read("manifest.json"))["sha256"]


def test_a_run_is_that_on_a_disk_and_every_command_takes_it(prefix, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    for steps in (1000, 2000):
        for run_dir in (prefix, tmp_path / "disk"):
            sfdist.train(runs.small(f"run_dir={run_dir}", f"total_steps={steps}"))
    assert digests(prefix) == digests(tmp_path / "disk")
    assert main(["evaluate", f"{prefix}/", "evaluation.tasks=[[1, 3]]"]) == 0
    assert main(["report", str(prefix)]) == 0
    assert sfdist.load(prefix, "best").env_steps == sfdist.load(tmp_path / "disk", "best").env_steps
    child = sfdist.train(
        sfdist.Config(start_from=prefix, total_steps=100, run_dir=tmp_path / "next")
    )
    assert runs.steps_in_replay(child.run_dir) == 2100
    sfdist.train(runs.small(f"run_dir={tmp_path}/other", "total_steps=2000", "seed=1"))
    assert main(["report", str(prefix), f"{tmp_path}/other", f"out={prefix}-both"]) == 0
    assert not list(work.iterdir())

    copy = copy_of(prefix, tmp_path / "copy")
    assert (copy / "report.html").exists()
    assert len(list(copy.glob("evaluate/*.json"))) == 1
    runs.assert_one_history(copy, 2000)
    first, *others = (sfdist.load(each) for each in (str(prefix), copy, tmp_path / "disk"))
    for other in others:
        assert (other.successor_features(0, [1, 3]) == first.successor_features(0, [1, 3])).all()


def test_features_come_from_a_run_in_the_bucket(prefix, tmp_path):
    sfdist.train(runs.small(f"run_dir={prefix}", "features.kind=reward"))
    frozen = f"features.source={prefix}", "features.freeze_after_steps=0"
    sfdist.train(runs.small(f"run_dir={tmp_path}/next", *frozen))
    old, new = (sfdist.load(each).features(0, 7, -1) for each in (str(prefix), tmp_path / "next"))
    np.testing.assert_array_equal(new, old)


@pytest.mark.parametrize("name", ["steps.npz", "exorl", "mine/walk-v0"])
def test_data_in_the_bucket_trains_as_it_does_from_a_disk(prefix, tmp_path, name):
    (data := tmp_path / "data").mkdir()
    episodes = stored.episodes([30] * 21)
    stored.write_flat(data / "steps.npz", stored.d4rl_arrays(episodes))
    stored.write_exorl(data / "exorl", episodes)
    stored.write_minari(data, episodes)
    for path, content in runs.contents(data).items():
        (prefix / str(path.relative_to(data))).write_bytes(content)
    short = "total_updates=10", "collectors.count=0", "features.kind=reward", "wandb.mode=disabled"
    for index, path in enumerate((prefix / name, data / name)):
        settings = f"data.path={path}", f"run_dir={tmp_path}/{index}"
        sfdist.train(sfdist.load_config(None, *short, *settings))
    ours, theirs = (digests(tmp_path / index)["agent.safetensors"] for index in "01")
    assert ours == theirs


def test_a_sweep_runs_and_resumes_with_no_local_folder(prefix, tmp_path):
    (sweep := tmp_path / "sweep.yaml").write_text("parameters: {gamma: {values: [0.5, 0.6]}}")
    settings = [each for each in runs.SMALL if not each.startswith("gamma")]
    for _ in range(2):
        with Running(prefix, sweep, *settings, "total_steps=500", script="sweep") as run:
            run.finish()
    copy = copy_of(prefix, tmp_path / "copy")
    assert (copy / "report.html").exists()
    trials = list(copy.glob("*/summary.json"))
    assert len(trials) == 2
    for trial in trials:
        assert trial.with_name("log.txt").read_text().count("Training on") == 1


def test_two_nodes_share_only_the_bucket_and_a_kill_loses_nothing(prefix, tmp_path, monkeypatch):
    """The nodes are not given the credentials, and each start has an empty home and folder."""
    known = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    with monkeypatch.context() as patch:
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            patch.setenv(name, "wrong")
        cluster = Cluster()
        cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory=10**8)
        cluster.add_node(num_cpus=2, object_store_memory=10**8)

    def start(name):
        (home := tmp_path / name).mkdir()
        places = {"XDG_CACHE_HOME": f"{home}/cache"}
        places["PYTHONPATH"] = runs.python_path(runs.ROOT / "tests/support")
        settings = "collectors.count=1", "total_steps=6000", "checkpoint.every_s=0.5"
        words = *runs.SMALL, *settings, "wandb.mode=offline", "tasks.kind=simplex"
        return Running(prefix, *words, cwd=home, RAY_ADDRESS=cluster.address, **places | known)

    try:
        with start("first") as run:
            run.wait_for_progress()
            run.signal(signal.SIGKILL)
            logs = run.output
        with start("second") as run:
            wait_until(lambda: "Resuming from" in run.output)
            with pytest.raises(sfdist.SfdistError, match="another process is running"):
                run_folder.hold(prefix).__enter__()
            logs += run.finish()
    finally:
        cluster.shutdown()
    copy = copy_of(prefix, tmp_path / "copy")
    runs.assert_one_history(copy, 6000)
    assert run_folder.read_summary(copy)["eval/score"] == pytest.approx(1)
    assert [path.name for path in (tmp_path / "second").iterdir()] == ["cache"]
    for content in (logs.encode(), *runs.contents(tmp_path).values()):
        assert KEY_ID.encode() not in content
        assert SECRET.encode() not in content
