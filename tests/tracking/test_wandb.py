"""The real W&B client, read back with its own tool."""

import json
import os
import socket

import pytest
import runs
import wandb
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
