"""A run whose parts reach each other, and their bucket, only over a network with a delay."""

import time

import hosts
import pytest
import runs
from processes import Running

from sfdist.storage import run_folder

pytestmark = pytest.mark.system
STEPS = 5000
# Ray would take over a minute to give a node up.
QUICK = {"RAY_health_check_timeout_ms": "3000", "RAY_health_check_failure_threshold": "4"}


def test_a_run_outlasts_a_partition_that_heals_and_one_that_does_not(s3_proxy, prefix, tmp_path):
    if obstacle := hosts.obstacle():
        pytest.skip(obstacle)
    on_ray = "collectors.count=2", "learner.cpus=1.5", "checkpoint.every_s=2", "tasks.kind=simplex"
    settings = *runs.SMALL, *on_ray, f"total_steps={STEPS}"
    with (
        hosts.three_hosts(s3_proxy, delay_ms=20, **QUICK) as (head, workers, variables),
        Running(prefix, *settings, on=head.on, **variables) as run,
    ):
        run.wait_for_progress()
        (learners,) = (host for host in workers if host.runs("Learner"))
        learners.cut_off()
        time.sleep(2)
        learners.heal()
        run.wait_for_progress()
        learners.cut_off()
        assert "Going back to step" in run.finish()
    for key in prefix.objects():
        (prefix / key).download(tmp_path / key)
    runs.assert_one_history(tmp_path, STEPS)
    assert run_folder.read_summary(tmp_path)["eval/score"] == pytest.approx(1)
