import pytest
import runs
import torch
from hypothesis import settings

import sfdist

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """A second for each of a hundred runs. Shared runs and other processes still write theirs."""
    monkeypatch.setattr("sfdist.jobs.train.write_report", lambda _: None)


@pytest.fixture(scope="session")
def fork_run(tmp_path_factory):
    """A finished run on the Fork corridor. Tests must leave it as it is."""
    run_dir = tmp_path_factory.mktemp("runs") / "a run é"
    settings = (f"run_dir={run_dir}", "tasks.kind=simplex", "evaluation.every_steps=1500")
    return sfdist.train(runs.small(*settings, "total_steps=4001"))
