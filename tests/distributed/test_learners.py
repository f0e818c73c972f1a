"""A group of learners on a real cluster, and the faults that must not leave one waiting."""

import os
import signal

import numpy as np
import pytest
import ray
import runs
from processes import Running, actor_pids, is_gone, wait_until

import sfdist
from sfdist.distributed.calls import Calls, Timeouts
from sfdist.distributed.driver import Driver

pytestmark = pytest.mark.slow
TWO = "learner.count=2", "learner.cpus=0.5", "collectors.count=1", "tasks.kind=simplex"


@pytest.fixture(scope="module", autouse=True)
def address():
    with ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False):
        yield ray.get_runtime_context().gcs_address


def test_two_learners_hold_the_same_replay_and_weights_and_one_process_goes_on(
    tmp_path, monkeypatch
):
    def state_of(actor):
        replay, model = actor._trainer.replay, actor._trainer.learner.model
        state = replay.state_dict()
        rows = replay.rows_at(np.arange(state["oldest"], state["written"]))
        return state | rows | {"weights": model.weights(), "waiting": len(actor._inbox)}

    def run_and_look(self, *arguments):
        found = run(self, *arguments)
        states.extend(ray.get([a.__ray_call__.remote(state_of) for a in self._learners.actors]))
        return found

    run, states = Driver.run, []
    monkeypatch.setattr(Driver, "run", run_and_look)
    settings = *TWO, "collectors.cpus=0.25", "replay.capacity=2000", f"run_dir={tmp_path}"
    sfdist.train(runs.small(*settings, "collectors.count=2", "total_steps=4000"))
    first, second = states
    assert (len(first["rows"]), first["waiting"]) == (2000, 0)
    assert len(first["newest_position"]) == 8  # both collectors took part
    np.testing.assert_equal(first, second)

    alone = "learner.count=1", "collectors.count=0", "total_steps=5000"
    summary = sfdist.train(runs.small(*settings, *alone)).summary
    assert (summary["updates"], summary["eval/score"]) == (1250, pytest.approx(1))
    runs.assert_one_history(tmp_path, 5000)


def test_the_group_restarts_if_one_is_lost_or_hangs_or_meets_a_nan(address, tmp_path):
    trap = tmp_path / "trap"
    faults = (
        lambda pid: os.kill(pid, signal.SIGKILL),
        lambda pid: os.kill(pid, signal.SIGSTOP),
        lambda pid: trap.write_text(str(pid)),
    )
    settings = "network.psi=kit:Trapped", f"network.psi_kwargs.trap={trap}", "timeout_s=10"
    words = *runs.SMALL, *TWO, *settings, "total_steps=1e6", "checkpoint.every_s=0.5"
    with Running(tmp_path / "run", *words, RAY_ADDRESS=address) as run:
        for count, strike in enumerate(faults, start=1):
            run.wait_for_progress()
            run.wait_for_progress()
            pids = sorted(actor_pids("Learner"))
            assert len(pids) == 2
            strike(pids[count % 2])
            run.wait_until(lambda count=count: run.output.count("Going back to step") == count)
            wait_until(lambda pids=pids: all(map(is_gone, pids)))
        run.wait_until(lambda: run.saved_steps > 3000)
        run.wait_for_progress()
        run.signal(signal.SIGTERM)
        assert "NaN" in run.finish(code=143)
    runs.assert_one_history(run.run_dir, runs.rows(run.run_dir)[-1]["env_steps"])
    assert [sfdist.load(run.run_dir).act(0, w) for w in ([1, 0], [0, 1])] == [7, 8]


def test_a_failure_is_heard_of_while_the_driver_waits_for_other_calls():
    calls, results = Calls(Timeouts(None)), []
    refs = [ray.remote(lambda number: 1 / number).remote(number) for number in (1, 0)]
    ray.wait(refs, num_returns=2)
    calls.expect(refs[0], "the first", 60, results.append)
    calls.raise_if_failed()
    calls.expect(refs[1], "the second", 60)
    with pytest.raises(sfdist.SfdistError, match=r"(?s)the second failed.*ZeroDivisionError"):
        calls.raise_if_failed()
    assert (results, len(calls)) == ([], 2)
