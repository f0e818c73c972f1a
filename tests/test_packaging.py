import os
import shutil
import zipfile

import pytest
import runs


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_runs_a_preset_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("sfdist", "configs"):
        shutil.copytree(runs.ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(runs.ROOT / name, source)
    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    code, output = runs.python("-c", build, cwd=source)
    assert code == 0, output
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    modules = [
        {path.relative_to(top) for path in top.glob("sfdist/**/*.py")} for top in (site, source)
    ]
    assert modules[0] == modules[1]

    program = "import sys, sfdist.cli as cli; print(cli.__file__); sys.exit(cli.main())"
    settings = ("total_steps=100", "collectors.count=0", "wandb.mode=disabled", "run_dir=run")
    env = os.environ | {"PYTHONPATH": str(site)}
    code, output = runs.python(
        "-c", program, "train", "fruit-tree", *settings, cwd=tmp_path, env=env
    )
    assert code == 0, output
    assert output.startswith(str(site))
    assert runs.rows(tmp_path / "run")[-1]["env_steps"] == 100
    assert (tmp_path / "run/report.html").exists()
