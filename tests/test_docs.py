"""The reference pages against the product."""

import re

import pytest
import runs
import yaml

import sfdist
from sfdist import tabular
from sfdist.config.loading import fields_of
from sfdist.config.schema import ModelFeaturesConfig
from sfdist.config.sweep import Sweep
from sfdist.tracking.names import METRICS


def page(name):
    return (runs.ROOT / "docs" / name).read_text()


@pytest.mark.parametrize(
    ("schema", "name", "heading"),
    [
        (sfdist.Config, "configuration.md", "## Keys of `train`"),
        (ModelFeaturesConfig, "model-features.md", "## Keys"),
    ],
)
def test_every_key_is_listed_with_its_default(schema, name, heading):
    section = page(name).split(heading)[1].split("\n## ")[0]
    listed = re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", section, re.MULTILINE)
    defaults = {key: f.get_default(call_default_factory=True) for key, f in fields_of(schema)}
    if schema is not sfdist.Config:  # the page points to the keys that all runs share
        defaults = {k: v for k, v in defaults.items() if not k.startswith(("wandb", "run_dir"))}
    assert {key: yaml.safe_load(value) for key, value in listed} == defaults


def test_every_logged_metric_is_defined(fork_run):
    logged = {name for row in runs.rows(fork_run.run_dir) for name in row}
    general = {re.sub("^eval/(task|training|both|trusted)/", "eval/", name) for name in logged}
    assert general <= set(re.findall("`(.+?)`", page("metrics.md")))
    assert logged <= set(METRICS["train"])
    defined = set(re.findall(r"`(\w+/\w+)`", page("metrics.md")))
    assert defined == {name for name in METRICS["train"] if name.count("/") == 1}


def test_every_public_name_is_listed():
    members = [name for name in vars(sfdist.Agent) if not name.startswith("_")]
    for name in [f"sfdist.{name}" for name in sfdist.__all__] + members:
        assert f"`{name}" in page("python.md")


def test_the_tabular_page_lists_every_public_name_and_its_example_runs(capsys):
    assert all(f"`{name}" in page("tabular.md") for name in tabular.__all__)
    exec(re.findall("```python\n(.*?)```", page("tabular.md"), re.DOTALL)[0], {})
    assert capsys.readouterr().out == "0.7071 0.9293\n"


def test_the_example_of_a_users_features_trains_and_loads(tmp_path, monkeypatch):
    code = re.findall("```python\n(.*?)```", page("features.md"), re.DOTALL)[-1]
    (tmp_path / "own_kind.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    settings = ("features.kind=own_kind:InverseDynamics", f"run_dir={tmp_path}/run")
    assert sfdist.train(runs.small(*settings)).summary["eval/explained"] > 0.9
    assert sfdist.load(tmp_path / "run").features(0, 7, -1).shape == (16,)
    logged = {name for row in runs.rows(tmp_path / "run") for name in row if "eval/" not in name}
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


def test_the_sweep_page_lists_every_key_with_its_default():
    listed = re.findall(
        r"^\| `([\w.]+)` \| `(.*?)` \|", page("sweeps.md").split("###")[0], re.MULTILINE
    )
    defaults = {key: f.get_default(call_default_factory=True) for key, f in fields_of(Sweep)}
    assert {key: yaml.safe_load(value) for key, value in listed} == defaults
