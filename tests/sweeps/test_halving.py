import numpy as np
import pytest
import runs
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.tune.experiment import Trial
from ray.tune.schedulers.async_hyperband import _Bracket

from sfdist.base.errors import Halt
from sfdist.storage.sweep_folder import Status, status_of
from sfdist.sweeps.worker import Halving, clear_early_stop


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), eta=st.integers(2, 4))
def test_it_decides_as_tunes_scheduler_does_though_it_restarts_each_time(
    tmp_path_factory, seed, eta
):
    rng, folders = np.random.default_rng(seed), [tmp_path_factory.mktemp("t") for _ in range(8)]
    bracket, steps = _Bracket(10, 1000, eta, s=0), dict.fromkeys(folders, 0)
    while running := [folder for folder, done in steps.items() if done < 100]:
        folder, value = running[rng.integers(len(running))], rng.normal()
        steps[folder] += 7
        trial = Trial("", trial_id=folder.name, stub=True)
        try:
            Halving(folder, folders, 10, eta).judge(steps[folder], value.__float__)
            assert bracket.on_result(trial, steps[folder], value) == "CONTINUE"
        except Halt:
            assert bracket.on_result(trial, steps.pop(folder), value) == "STOP"


def test_an_older_trial_sets_no_bar_at_a_rung_that_lies_behind_it(tmp_path_factory):
    old, new = folders = [tmp_path_factory.mktemp("t") for _ in range(2)]
    Halving(old, folders, 50, 3).judge(110, lambda: 9.0, resumed_at=100)
    Halving(new, folders, 50, 3).judge(50, lambda: 1.0)
    Halving(old, folders, 50, 3).judge(150, lambda: 9.0, resumed_at=100)
    with pytest.raises(Halt):
        Halving(new, folders, 50, 3).judge(150, lambda: 1.0)
    assert status_of(new, 450) is Status.STOPPED
    clear_early_stop(new)
    assert status_of(new, 450) is not Status.STOPPED


def test_validation_shares_no_task_and_no_episode_with_the_test():
    plan = runs.plan("evaluation.num_tasks=20", "evaluation.tasks=[[1, 0]]")
    validation = plan.suite.for_validation(plan.config)
    assert len(validation.labels) == 20
    assert validation.reset_seed(0, 0) != plan.suite.reset_seed(0, 0)
    twice_as_long = (2 * validation.weights[:5]).tolist()
    plan = runs.plan("evaluation.num_tasks=20", f"evaluation.tasks={twice_as_long}")
    assert plan.suite.for_validation(plan.config).weights == pytest.approx(validation.weights[5:])
