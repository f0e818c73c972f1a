"""The agent that did best on the validation episodes."""

import numpy as np
import pytest
import runs
import toys

import sfdist
from sfdist.config.inheritance import inheriting
from sfdist.evaluation.evaluator import Evaluator
from sfdist.evaluation.suite import Suite
from sfdist.training.plan import Plan


@pytest.mark.slow
def test_it_is_kept_through_worse_agents_and_a_resume(tmp_path, monkeypatch):
    found = iter([1.0, 5.0, 2.0, 3.0, 4.0])
    monkeypatch.setattr(Evaluator, "_validation_return", lambda *_: next(found))
    often = "evaluation.every_steps=400", "checkpoint.agent_every_steps=400", f"run_dir={tmp_path}"
    for steps in 1200, 1500:
        sfdist.train(runs.small(*often, f"total_steps={steps}"))
    (step,) = (r["snapshot_steps"] for r in runs.rows(tmp_path) if r.get("validation/return") == 5)
    best, kept = sfdist.load(tmp_path, "best"), sfdist.load(tmp_path, 800)
    assert best.env_steps == step == sfdist.evaluate(tmp_path, "step=best")["snapshot_steps"]
    np.testing.assert_equal(*(each.successor_features(0, [1, 0]) for each in (best, kept)))
    assert len(list((tmp_path / "best").iterdir())) == 1


def test_returns_from_before_the_environment_changed_do_not_count(tmp_path, monkeypatch):
    found, step = iter([5.0, 2.0, 1.0]), toys.Fork.step
    monkeypatch.setattr(Evaluator, "_validation_return", lambda *_: next(found))
    run = f"run_dir={tmp_path}/run"
    sfdist.train(runs.small(run, "total_steps=300"))
    monkeypatch.setattr(toys.Fork, "step", lambda self, action: step(self, 15 - action))
    sfdist.train(runs.small(run, "total_steps=400", "env.may_change=true"))
    sfdist.train(runs.small(run, "total_steps=500", "env.may_change=false"))
    assert sfdist.load(tmp_path / "run", "best").env_steps == 400
    plan = Plan.check(inheriting(sfdist.Config(start_from=tmp_path / "run")))
    assert not list(plan.origin.shards())  # its replay mixes the two


@pytest.mark.parametrize("tasks", ["null", "[[1, 0]]"])
def test_validation_has_episodes_of_its_own_and_drawn_tasks_too(tasks):
    plan = runs.plan(f"evaluation.tasks={tasks}")
    tests, validation = plan.suite, plan.suite.for_choosing(plan.config)
    seeds = [
        {Suite.reset_seed(suite, task, n) for task in range(6) for n in range(20)}
        for suite in (tests, validation)
    ]
    assert seeds[0].isdisjoint(seeds[1])
    assert any(task in tests.labels for task in validation.labels) == (tasks != "null")


def test_a_run_that_kept_none_says_so():
    with pytest.raises(sfdist.SfdistError, match="has no best agent"):
        sfdist.load(runs.ROOT / "tests/fixtures", "best")
