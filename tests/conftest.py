import gc
import os

import pytest
import runs
import s3_server
import torch
from hypothesis import settings

import sfdist
from sfdist.base.s3_path import S3Path

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["PYTHONPATH"] = runs.python_path(*os.environ.get("PYTHONPATH", "").split(os.pathsep))


def pytest_collection_finish():
    """Or the collector would again and again go through all that the imports made."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def no_report(monkeypatch, request):
    """A second for each of a hundred runs. Shared runs and other processes still write theirs."""
    monkeypatch.setattr("sfdist.jobs.train.write_report", lambda _: None)
    if "pictures" not in request.fixturenames:
        monkeypatch.setattr("sfdist.jobs.media.draw_pictures", lambda *_: [])


@pytest.fixture
def pictures():
    """For a test whose runs are to draw theirs."""


@pytest.fixture(scope="session")
def fork_run(tmp_path_factory):
    """A finished run on the Fork corridor. Tests must leave it as it is."""
    run_dir = tmp_path_factory.mktemp("runs") / "a run é"
    settings = (f"run_dir={run_dir}", "tasks.kind=simplex", "evaluation.every_steps=1500")
    return sfdist.train(runs.small(*settings, "total_steps=4001"))


@pytest.fixture(scope="session")
def s3_proxy(tmp_path_factory, request):
    with getattr(s3_server, getattr(request, "param", "seaweedfs"))(
        tmp_path_factory.mktemp("s3")
    ) as proxy:
        yield proxy


@pytest.fixture
def prefix(s3_proxy, monkeypatch, tmp_path):
    """An unused place in a bucket, with the variables that lead to it, and an empty cache."""
    for name, value in (s3_proxy.variables | {"XDG_CACHE_HOME": f"{tmp_path}/cache"}).items():
        monkeypatch.setenv(name, value)
    yield S3Path(s3_server.BUCKET, f"{tmp_path.name}/a run é")
    s3_proxy.outage = None
