"""The reference pages against the product."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import runs
import yaml

import sfdist
from scripts import manual
from sfdist import tabular
from sfdist.cli import main
from sfdist.config.commands import (
    AgentChoice,
    CollectConfig,
    ExportConfig,
    PlayConfig,
    SearchConfig,
)
from sfdist.config.loading import fields_of
from sfdist.config.schema import ModelFeaturesConfig
from sfdist.config.sweep import Sweep
from sfdist.tracking.names import METRICS


def page(name):
    return (runs.ROOT / "docs" / name).read_text()


@pytest.mark.parametrize(
    ("command", "schema"),
    [
        ("train", sfdist.Config),
        ("evaluate", AgentChoice),
        ("play", PlayConfig),
        ("search", SearchConfig),
        ("export", ExportConfig),
        ("collect", CollectConfig),
        ("sweep", Sweep),
        ("model-features", ModelFeaturesConfig),
    ],
)
def test_help_lists_every_key_with_its_default(command, schema, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    listed = re.findall(r"^  ([\w.]+)=(.*)\n {6}\w", capsys.readouterr().out, re.MULTILINE)
    defaults = {key: f.get_default(call_default_factory=True) for key, f in fields_of(schema)}
    if schema is ModelFeaturesConfig:  # it points to the keys that all runs share
        defaults = {k: v for k, v in defaults.items() if not k.startswith(("wandb", "run_dir"))}
    assert {key: yaml.safe_load(value) for key, value in listed} == defaults


def test_the_generated_parts_are_up_to_date():
    stale = [path.name for path, text in manual.pages().items() if path.read_text() != text]
    assert not stale, "run make docs"
    nbformat.validate(nbformat.read(manual.DOCS / "tutorial.ipynb", 4))


def test_the_readme_links_to_what_is_there():
    for path, anchor in re.findall(
        r"\]\(([\w./-]+)#?(.*?)\)", (runs.ROOT / "README.md").read_text()
    ):
        assert (runs.ROOT / path).exists()
        assert not anchor or re.search(f"(?mi)^#+ {anchor.replace('-', '.')}$", page(f"../{path}"))


def as_a_user():
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "WANDB_MODE": "offline"}


@pytest.mark.slow
def test_the_second_tutorial_runs_in_its_order(tmp_path):
    """Its runs are cut short, as only its commands and its last lines are judged."""
    printed = ""
    for kind, text in manual.steps(page("one-policy.md")):
        text = re.sub(r"total_steps=\w+", "total_steps=6000", text)
        text = re.sub(r"(?m)^(sfdist search .*)", r"\1 episodes=20", text)
        if kind.endswith(".py"):
            (tmp_path / kind).write_text(text)
        elif kind != "markdown":
            words = ["bash", "-ec"] if kind == "bash" else [sys.executable, "-c"]
            printed += subprocess.check_output(
                [*words, text], cwd=tmp_path, env=as_a_user(), text=True
            )
    assert re.findall("```text\n(.*?)```", page("one-policy.md"), re.DOTALL)[-1] in printed
    assert "Its replay is not used, as env.kwargs differs" in printed


@pytest.mark.slow
def test_the_tutorial_prints_what_it_says(tmp_path):
    program, env = "", as_a_user()
    for kind, text in manual.steps(page("tutorial.md")):
        if kind.endswith(".py"):
            (tmp_path / kind).write_text(text)
        elif kind == "bash":
            subprocess.run(["bash", "-ec", text], cwd=tmp_path, env=env, check=True)
        elif kind == "python":
            program += text + "\n"
    promised = re.findall("```text\n(.*?)```", page("tutorial.md"), re.DOTALL)[1:]
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == "".join(promised)
    assert "data:image/gif" in (tmp_path / "run/report.html").read_text()
    assert (tmp_path / "garden.gif").exists()


def test_every_logged_metric_is_defined(fork_run):
    logged = {name for row in runs.rows(fork_run.run_dir) for name in row}
    general = {re.sub("/(task|training|both|trusted)/", "/", name) for name in logged}
    assert general <= set(re.findall("`(.+?)`", page("metrics.md")))
    assert logged <= set(METRICS["train"])
    defined = set(re.findall(r"`(\w+/\w+)`", page("metrics.md")))
    assert defined == {name for name in METRICS["train"] if name.count("/") == 1}


def test_every_public_name_is_seen_and_has_a_docstring():
    assert dir(sfdist) == sfdist.__all__
    members = [each for name, each in vars(sfdist.Agent).items() if not name.startswith("_")]
    assert all(each.__doc__ for each in [getattr(sfdist, name) for name in dir(sfdist)] + members)


def test_the_tabular_page_lists_every_public_name_and_its_example_runs(capsys):
    assert all(f"`{name}" in page("tabular.md") for name in tabular.__all__)
    exec(re.findall("```python\n(.*?)```", page("tabular.md"), re.DOTALL)[0], {})
    assert capsys.readouterr().out == "0.7071 0.9293\n"


def test_the_example_of_a_users_features_trains_and_loads(tmp_path, monkeypatch):
    code = re.findall("```python\n(.*?)```", page("extending.md"), re.DOTALL)[-1]
    (tmp_path / "own_kind.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    settings = ("features.kind=own_kind:InverseDynamics", f"run_dir={tmp_path}/run")
    assert sfdist.train(runs.small(*settings)).summary["eval/explained"] > 0.9
    assert sfdist.load(tmp_path / "run").features(0, 7, -1).shape == (16,)
    logged = {name for row in runs.rows(tmp_path / "run") for name in row if name.count("/") < 2}
    assert logged <= set(re.findall("`(.+?)`", page("metrics.md")))


def test_the_examples_of_users_parts_train(tmp_path, monkeypatch):
    code = re.findall(
        "```python\n(.*?)```", page("extending.md") + page("environments.md"), re.DOTALL
    )
    (tmp_path / "from_docs.py").write_text("\n".join(code))
    monkeypatch.syspath_prepend(tmp_path)
    parts = (
        "env.cumulants=from_docs:height_and_effort",
        "tasks.kind=from_docs:MostlyFirst",
        "network.encoder=from_docs:Wide",
        "network.psi=from_docs:Modular",
    )
    car = ("env.id=MountainCar-v0", "env.max_episode_steps=10", "total_steps=200")
    sfdist.train(runs.small(*parts, *car, f"run_dir={tmp_path}/run"))
    assert sfdist.load(tmp_path / "run").successor_features([-0.5, 0], [1, 1]).shape == (3, 2)
