"""The real W&B client, workspaces and agent, against a stub of the server."""

import json
import os
import sys
from pathlib import Path

import pytest
import runs
import wandb
from PIL import Image
from wandb_stub import WandbStub

import sfdist
from sfdist.cli import main
from sfdist.tracking import dashboard


@pytest.fixture
def stub(monkeypatch):
    wandb.teardown()
    with WandbStub() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server
        server.outage = None
        wandb.teardown()


def sections_of(view):
    return json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]


def test_saving_twice_leaves_one_view_with_the_users_own_section(stub, capsys):
    assert main(["dashboard", "wandb.project=mine"]) == 0
    (view,) = stub.views
    spec = json.loads(view["spec"])
    sections = spec["section"]["panelBankConfig"]["sections"]
    sections[0]["name"] = "Renamed"
    view["spec"] = json.dumps(spec)
    assert main(["dashboard", "wandb.project=mine"]) == 0
    (view,) = stub.views
    names = ["Transfer", "Learning", "Features", "System", "Sweep comparison", "Renamed"]
    assert [section["name"] for section in sections_of(view)] == names
    assert (view["entityName"], stub.projects) == ("team", {"mine"})
    assert "Updated" in capsys.readouterr().out


def test_with_no_login_it_says_so_and_does_not_prompt(tmp_path):
    env = {"HOME": str(tmp_path), "WANDB_ERROR_REPORTING": "false"}
    code, output = runs.python(Path(sys.executable).with_name("sfdist"), "dashboard", env=env)
    assert (code, "not logged in" in output) == (2, True)


def test_a_real_run_has_all_that_the_panels_name_and_its_agent(tmp_path, pictures):
    settings = ("env.id=deep-sea-treasure-v0", "tasks.kind=simplex", "features.kind=reward")
    sfdist.train(
        runs.small(*settings, "total_steps=600", "wandb.mode=offline", f"run_dir={tmp_path}")
    )
    records = runs.offline_records(next(tmp_path.glob("wandb/offline-run-*")))
    logged = {name.split(".")[0] for row in records["history"] for name in row["item"]}
    logged |= {name.split(".")[0] for row in records["summary"] for name in row["update"]}
    named = set()
    for panel in (panel for section in dashboard.sections() for panel in section.panels):
        fields = (
            getattr(panel, key, []) for key in ("x", "y", "metrics", "media_keys", "table_name")
        )
        found = {n for field in fields for n in ([field] if isinstance(field, str) else field)}
        assert found
        named |= found
    assert named - logged == {"curve/routes/return"}  # which only some runs play
    assert Image.open(tmp_path / "figures/rollout.gif").n_frames > 1

    (artifact,) = (each for each in records["artifact"] if each["type"] == "model")
    for entry in artifact["manifest"]["contents"]:
        (path := tmp_path / "download" / entry["path"]).parent.mkdir(parents=True, exist_ok=True)
        assert Path(entry["local_path"]).is_relative_to(tmp_path)
        path.write_bytes(Path(entry["local_path"]).read_bytes())
    assert sfdist.load(tmp_path / "download").env_steps == 600


@pytest.mark.slow
def test_wandb_agent_runs_the_shipped_sweep(stub, tmp_path):
    stub.sweep = (runs.ROOT / "configs/sweeps/wandb-native.yaml").read_text()
    chosen = {
        "learner.learning_rate": 1e-05,
        "network.hidden": [8, 8],
        "total_steps": 300.0,
        "wandb.video": False,
        "timeout_s": None,
        "evaluation": {"num_tasks": 2, "every_steps": None},
    }
    arguments = {key: {"value": value} for key, value in chosen.items()}
    stub.commands = [{"type": "run", "run_id": "given123", "program": "", "args": arguments}]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"HOME": str(tmp_path), "PATH": path}
    code, output = runs.python(
        "-m", "wandb", "agent", "--count=1", "team/sfdist/s1", cwd=tmp_path, env=env
    )
    assert code == 0, output
    assert "W&B failed" not in output
    (run_dir,) = tmp_path.glob("sfdist_results/*")
    config = sfdist.load_config(run_dir / "config.yaml")
    assert (config.learner.learning_rate, config.network.hidden) == (1e-5, [8, 8])
    assert (config.wandb.video, config.evaluation.num_tasks, config.evaluation.episodes) == (
        False,
        2,
        1,
    )
    assert list(map(runs.metrics, stub.history["given123"])) == runs.rows(run_dir)
    assert stub.runs["given123"]["sweep"] == "s1"
