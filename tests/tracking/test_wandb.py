"""The real W&B client, read back with its own tool."""

import json
import os
import re
import shlex
import socket

import psutil
import pytest
import runs
import wandb
from processes import Running
from wandb_stub import WandbStub

import sfdist
from sfdist.tracking import wandb_run
from sfdist.training.recording import Recorder


def train(tmp_path, *settings, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    env |= {"HOME": str(tmp_path), "WANDB_ERROR_REPORTING": "false", **variables}
    arguments = (*runs.SMALL, "total_steps=500", f"run_dir={tmp_path}/run", *settings)
    code, output = runs.python(runs.ROOT / "launch/usfa.py", *arguments, env=env)
    assert code == 0, output
    (folder,) = (tmp_path / "run/wandb").glob("offline-run-*")
    assert f"wandb sync {folder}" in output
    return folder, output


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.slow
def test_with_no_login_the_run_is_offline_and_holds_the_same_rows(tmp_path, closed_port):
    folder, output = train(tmp_path, "wandb.mode=auto", "seed=3", WANDB_BASE_URL=closed_port)
    assert "not logged in" in output
    assert "\x1b" not in output
    records = runs.offline_records(folder)
    history = [runs.metrics(row["item"]) for row in records["history"]]
    assert history == runs.rows(tmp_path / "run")
    assert records["run"][0]["config"]["update"]["seed"] == 3
    assert any(
        m.get("glob_name") == "*" and m["step_metric"] == "env_steps" for m in records["metric"]
    )
    table = json.loads(next(folder.glob("files/media/table/test_tasks*")).read_text())
    tasks = json.loads((tmp_path / "run/summary.json").read_text())["tasks"]
    assert [dict(zip(table["columns"], row, strict=True)) for row in table["data"]] == tasks


@pytest.mark.slow
def test_with_no_network_an_online_run_goes_offline(tmp_path, closed_port):
    variables = {"WANDB_API_KEY": "0" * 40, "WANDB_BASE_URL": closed_port}
    assert f"cannot reach {closed_port}" in train(tmp_path, "wandb.mode=online", **variables)[1]


@pytest.mark.slow
def test_a_resumed_run_is_one_run_online_and_an_outage_does_not_stop_it(tmp_path, monkeypatch):
    def train_to(steps):
        sfdist.train(runs.small("wandb.mode=online", f"total_steps={steps}", f"run_dir={tmp_path}"))

    wandb.teardown()  # it would keep the settings of an earlier test
    with WandbStub() as stub:
        for name, value in stub.variables.items():
            monkeypatch.setenv(name, value)
        try:
            train_to(200)
            train_to(400)
            (history,) = stub.history.values()
            assert list(map(runs.metrics, history)) == runs.rows(tmp_path)
            monkeypatch.setattr(wandb_run, "_FINISH_TIMEOUT_S", 1)
            monkeypatch.setattr(Recorder, "finished", lambda _: setattr(stub, "outage", "500"))
            train_to(600)
        finally:
            stub.outage = None
            wandb.teardown()
    runs.assert_one_history(tmp_path, 600)


def launch(tmp_path, stub, *settings):
    """A process whose mode and project are left to W&B's own settings."""
    variables = {k: v for k, v in stub.variables.items() if k != "WANDB_MODE"}
    words = (*runs.SMALL, "wandb.mode=auto", "wandb.video=false", *settings)
    places = {"HOME": str(tmp_path), "PYTHONPATH": runs.python_path(runs.ROOT / "tests/support")}
    return Running(tmp_path / "run", *words, cwd=tmp_path, **variables, **places)


def wandb_command(tmp_path, stub, *words):
    env = os.environ | stub.variables | {"HOME": str(tmp_path)}
    code, output = runs.python("-m", "wandb", *words, cwd=tmp_path, env=env)
    assert code == 0, output


@pytest.mark.slow
@pytest.mark.parametrize("words", ["offline", "disabled", "init --project mine --entity team"])
def test_wandbs_own_commands_are_obeyed(tmp_path, monkeypatch, words):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    with WandbStub() as stub:
        wandb_command(tmp_path, stub, *words.split())
        with launch(tmp_path, stub, "total_steps=200") as run:
            run.finish()
    assert [each["project"] for each in stub.runs.values()] == ["mine"] * ("init" in words)
    assert any(tmp_path.glob("run/wandb/offline-run-*")) == (words == "offline")


@pytest.mark.slow
@pytest.mark.parametrize("modes", ["online online", "offline offline", "offline online"])
def test_after_a_kill_every_row_reaches_the_server_once(tmp_path, monkeypatch, modes):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    settings, (first, second) = ("total_steps=6000", "checkpoint.every_s=0.2"), modes.split()
    with WandbStub() as stub:
        with launch(tmp_path, stub, *settings, f"wandb.mode={first}") as run:
            run.wait_until(lambda: run.saved_steps > 2500)
            output = run.output
            for process in psutil.Process(run.process.pid).children(recursive=True):
                process.kill()
        with launch(tmp_path, stub, *settings, f"wandb.mode={second}") as run:
            output += run.finish()
        for command in re.findall("later.*?: wandb (sync .*)", output):
            wandb_command(tmp_path, stub, *shlex.split(command))
    (history,) = stub.history.values()
    assert [row["_step"] for row in history] == list(range(len(history)))
    arrived = sorted(map(runs.metrics, history), key=lambda row: row["wall_s"])
    assert arrived == runs.rows(tmp_path / "run")
