"""Faults on a real cluster of three nodes."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
import ray
import runs
from processes import Running, actor_pids, is_gone, wait_until
from ray.cluster_utils import Cluster

from sfdist.base.errors import Fault, SfdistError
from sfdist.distributed.calls import FaultLog, Timeouts
from sfdist.distributed.cluster import require_visible

KINDS = ("Collector", "Evaluator", "Shard", "Learner")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("nodes")):  # the working folder of each node
        cluster = Cluster()
        cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory=10**8)
        cluster.add_node(num_cpus=2, object_store_memory=10**8)
        ray.init(cluster.address)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


@pytest.mark.slow
def test_a_lost_learner_restarts_the_run_and_a_lost_collector_does_not(cluster, tmp_path):
    def once_it_says(text, times=1):
        run.wait_until(lambda: run.output.count(text) >= times)
        run.wait_until(lambda: len(actor_pids("Collector")) == 2)
        run.wait_for_progress()

    settings = (
        *(*runs.SMALL, "total_steps=1e6", "timeout_s=10", "checkpoint.every_s=0.5"),
        *("collectors.count=2", "collectors.cpus=0.5"),
    )
    with Running(tmp_path / "run", *settings, RAY_ADDRESS=cluster.address) as run:
        once_it_says("Training on")
        assert not actor_pids("Shard")
        learners = actor_pids("Learner")
        os.kill(min(actor_pids("Collector")), signal.SIGKILL)
        once_it_says("Replacing it")
        assert "Going back" not in run.output
        assert actor_pids("Learner") == learners

        for times, number in enumerate((signal.SIGKILL, signal.SIGSTOP), start=1):
            os.kill(pid := min(actor_pids("Learner")), number)
            once_it_says("Going back to step", times)
            wait_until(lambda pid=pid: is_gone(pid))
        run.signal(signal.SIGTERM)
        output = run.finish(code=143)
    assert (output.count("Going back to step"), "Saved and stopped" in output) == (2, True)
    runs.assert_one_history(run.run_dir, runs.rows(run.run_dir)[-1]["env_steps"])
    assert runs.steps_in_replay(run.run_dir) == run.saved_steps


@pytest.mark.slow
def test_a_run_survives_each_fault_and_no_actor_outlives_it(cluster, tmp_path):
    def once_it_says(text, times=1):
        run.wait_until(lambda: run.output.count(text) >= times)
        run.wait_for_progress()

    def pid_of(kind):
        return next(iter(run.wait_until(lambda: actor_pids(kind))))

    spare = cluster.add_node(num_cpus=1, object_store_memory=10**8)
    settings = (
        *runs.SMALL,
        *("env.id=toys:TrappedFork-v0", f"env.kwargs.trap={tmp_path}/trap", "total_steps=1e6"),
        *("collectors.count=2", "collectors.cpus=1", "timeout_s=5", "checkpoint.every_s=0.5"),
        *("evaluation.every_steps=500", "replay.shards=2"),
    )
    with Running(tmp_path / "run", *settings, RAY_ADDRESS=cluster.address) as run:
        run.wait_until(lambda: len(set(actor_pids("Collector").values())) == 2)
        run.wait_for_progress()
        assert set(actor_pids("Shard").values()) == set(actor_pids("Learner").values())

        (tmp_path / "trap").write_text(str(pid_of("Evaluator")))
        once_it_says(" hung: ")  # in an evaluation, or in the steps that it takes as it starts
        (tmp_path / "trap").write_text(str(pid_of("Collector")))
        once_it_says("a rollout of collector")
        assert "Going back" not in run.output
        for times, number in enumerate((signal.SIGKILL, signal.SIGSTOP), start=1):
            os.kill(shard := pid_of("Shard"), number)
            once_it_says("Going back to step", times)
            wait_until(lambda shard=shard: is_gone(shard))

        run.wait_until(lambda: len(actor_pids("Collector")) == 2)
        run.wait_for_progress()
        replaced = run.output.count("Replacing it")
        cluster.remove_node(spare, allow_graceful=False)
        once_it_says("Replacing it", times=replaced + 1)
        late = cluster.add_node(num_cpus=1, object_store_memory=10**8)
        run.wait_until(lambda: late.node_id in actor_pids("Collector").values())

        pids = [pid for kind in KINDS for pid in actor_pids(kind)]
        run.signal(signal.SIGTERM)
        assert "Saved and stopped" in run.finish(code=143)
    wait_until(lambda: all(map(is_gone, pids)))
    rows = runs.rows(run.run_dir)
    runs.assert_one_history(run.run_dir, rows[-1]["env_steps"])
    progress = json.loads(max(run.run_dir.glob("checkpoints/*/progress.json")).read_text())
    assert progress["env_steps"] >= rows[-1]["env_steps"]
    # A shard may also hold rollouts that were under way, of which the driver had yet to hear.
    assert runs.steps_in_replay(run.run_dir) >= run.saved_steps


@pytest.mark.slow
def test_a_folder_that_another_node_does_not_share_is_found(cluster, tmp_path, monkeypatch):
    require_visible(tmp_path, Timeouts(None))
    assert not list(tmp_path.iterdir())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").mkdir()
    with pytest.raises(SfdistError, match=r"run_dir: node .* cannot see"):
        require_visible(Path("/proc/self/cwd/private"), Timeouts(None))


def test_faults_are_forgotten_only_when_the_run_has_moved_on():
    log = FaultLog(total_steps=1000)
    for steps in (0, 10, 20, 70, 80, 90):
        log.record("a collector", Fault("it died"), steps, "")
    log.record("the evaluator", Fault("it died"), 90, "")
    with pytest.raises(SfdistError, match=r"a collector failed 4 times in a row.*it hung"):
        log.record("a collector", Fault("it hung"), 100, "")


def test_patience_follows_the_calls_unless_the_user_fixes_it():
    learned, fixed, allowed = Timeouts(None), Timeouts(7), []
    for seconds in (None, 0.1, 5, 1):
        for timeouts in (learned, fixed) if seconds else ():
            timeouts.took("rollout", seconds)
        allowed.append(learned.allowed_s("rollout"))
    learned.ran_out("rollout", 100)
    assert [*allowed, learned.allowed_s("rollout")] == [600, 60, 100, 100, 200]
    assert fixed.allowed_s("rollout") == 7


def test_first_calls_that_run_out_together_double_the_limit_once():
    timeouts = Timeouts(None)
    for _ in range(16):
        timeouts.ran_out("rollout", 600)
    assert timeouts.allowed_s("rollout") == 1200
