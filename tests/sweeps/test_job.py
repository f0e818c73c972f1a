"""Sweeps on the real Ray Tune."""

import json
import os
import signal

import psutil
import pytest
import ray
import runs
from processes import Running

import sfdist
from sfdist.cli import main
from sfdist.reports.study import Study

SMALL = [s for s in runs.SMALL if not s.startswith(("env.id", "collectors.count", "total_steps"))]
FORK = "overrides: {env.id: 'toys:Fork-v0', collectors.count: 0, total_steps: 600}\n"


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def address():
    yield ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False)["address"]
    ray.shutdown()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "sweep.yaml"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "a sweep é"


def statuses(folder):
    return {run.folder.name: run.status for run in Study.of_folder(folder).runs}


def test_a_failure_leaves_the_others_and_an_added_seed_alone_runs(file, folder, capsys):
    file.write_text(FORK + "variants:\n  good:\n  bad: {learner.learning_rate: 1e30}\n")
    command = ["sweep", str(file), *SMALL, f"run_dir={folder}"]
    assert main([*command, "wandb.mode=offline"]) == 1
    shown = capsys.readouterr()
    assert "failed: seed 0" in shown.out
    assert "1 of 2 trials failed" in shown.err
    assert "NaN" in (folder / "variant=bad,seed=0/error.txt").read_text()
    good = folder / "variant=good,seed=0"
    assert sfdist.load(good).act(0, [1, 0]) == 7
    (run, *_) = runs.offline_records(next(good.glob("wandb/offline-run-*")))["run"]
    assert (run["run_group"], run["job_type"]) == (folder.name, "good")

    before = runs.contents(good)
    file.write_text(FORK + "variants:\n  good:\nseeds: [0, 1]")
    assert main([*command, "gamma=0.6"]) == 2
    assert "gamma: was 0.5" in capsys.readouterr().err
    assert main(command) == 0
    assert "2 of 2" in capsys.readouterr().out
    assert runs.contents(good) == before
    assert set(statuses(folder).values()) == {"finished"}


def test_a_trial_that_could_never_be_placed_is_refused(file, folder, capsys):
    file.write_text(FORK + "parameters: {collectors.count: {values: [0, 3]}}")
    assert main(["sweep", str(file), *SMALL, f"run_dir={folder}"]) == 2
    assert "(in the trial collectors.count=3,seed=0)" in capsys.readouterr().err
    assert not folder.exists()


def test_trials_on_actors_take_turns_and_one_that_lags_stops_early(file, folder):
    file.write_text(
        "overrides:\n  env.id: toys:Fork-v0\n  total_steps: 2000\n"
        "  collectors: {count: 1, cpus: 0.25}\n"
        "variants:\n  good:\n  stuck: {learner.learning_rate: 1e-20}\n"
        "early_terminate: {type: asha, min_steps: 1000}\n"
    )
    command = ["sweep", str(file), *SMALL, f"run_dir={folder}"]
    assert main([*command, "max_concurrent_trials=1"]) == 0
    assert list(statuses(folder).values()) == ["finished", "stopped early"]
    assert 1000 <= sfdist.load(folder / "variant=stuck,seed=0").env_steps < 2000
    assert "stopped early: seed 0" in (folder / "report.html").read_text()
    before = runs.contents(folder)
    assert main(command) == 0
    assert runs.contents(folder) == before
    assert main([*command, "early_terminate.type=none", "total_steps=2500"]) == 0
    assert set(statuses(folder).values()) == {"finished"}


def test_model_features_are_ranked_by_their_loss(file, folder, capsys):
    file.write_text("command: model-features\nparameters: {dim: {values: [2, 3]}}")
    settings = ("wandb.mode=disabled", "transfer.count=1", f"run_dir={folder}")
    assert main(["sweep", str(file), *settings]) == 0
    table = capsys.readouterr().out.partition("IQM of loss")[2]
    assert table.index("dim=3") < table.index("dim=2")
    assert json.loads((folder / "dim=3,seed=0/summary.json").read_text())["partition_is_exact"]


def test_a_stopped_and_killed_sweep_ends_as_an_undisturbed_run(file, folder, address, tmp_path):
    file.write_text(FORK + "seeds: [0, 1]\nmax_concurrent_trials: 1")
    settings, first = (file, *SMALL, "total_steps=8000"), folder / "seed=0"

    def start(*more):
        return Running(folder, *settings, *more, script="sweep", RAY_ADDRESS=address)

    def saves():
        return sorted(first.glob("checkpoints/*-step-*"))

    with start() as sweep:
        before = sweep.wait_until(saves)
        sweep.signal(signal.SIGTERM)
        assert "Saved and stopped" in sweep.finish(code=143)
    assert saves()[-1] != before[-1]
    assert list(statuses(folder).values()) == ["unfinished", "missing"]
    with start("checkpoint.every_s=0.3") as sweep:
        before = saves()
        sweep.wait_until(lambda: saves()[-1] != before[-1])
    with start("checkpoint.every_s=0.3") as sweep:
        before = saves()
        sweep.wait_until(lambda: saves()[-1] != before[-1])
        os.kill(holder_of(first / "log.txt"), signal.SIGKILL)
        assert "lost its process" in sweep.finish()
    calm = sfdist.train(runs.small("total_steps=8000", f"run_dir={tmp_path}/calm")).run_dir
    weights = [
        max(run.glob("checkpoints/*/agent.safetensors")).read_bytes() for run in (first, calm)
    ]
    assert weights[0] == weights[1]


def holder_of(path):
    """Among the processes of this test's cluster."""
    family = psutil.Process().children(recursive=True)
    (pid,) = (
        p.pid
        for p in family
        if "ray::" in p.name() and str(path) in [f.path for f in p.open_files()]
    )
    return pid


def test_continuous_runs_are_ranked_by_their_fronts_and_take_a_new_setting(file, folder, capsys):
    text = "overrides: {env.id: 'toys:Dial-v0', tasks.kind: simplex, collectors.count: 0}\n"
    text += "metric: {name: eval/hypervolume, goal: maximize}\nvariants:\n"
    for variant in ("  short: {total_steps: 100}\n", "  long: {total_steps: 3000}\n"):
        file.write_text(text := text + variant)
        assert main(["sweep", str(file), *SMALL, f"run_dir={folder}"]) == 0
    table = capsys.readouterr().out.rpartition("eval/hypervolume")[2]
    assert table.index(" long ") < table.index(" short ")
