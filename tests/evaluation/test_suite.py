import numpy as np
import runs


def test_the_suite_ignores_the_training_seed_and_is_held_out():
    first, second = (runs.plan(f"seed={seed}", "evaluation.num_tasks=50") for seed in (0, 1))
    assert (first.suite.weights == second.suite.weights).all()
    seeds = [[p.suite.reset_seed(*place) for place in np.ndindex(9, 9)] for p in (first, second)]
    assert seeds[0] == seeds[1]
    assert len(set(seeds[0])) == 81
    played = first.collector(0).collect(500)[0].transitions.task
    assert not np.isin(np.float32(first.suite.weights), [*played, *first.spec.training_tasks]).any()


def test_fixed_training_tasks_are_tested_on_others():
    tasks = runs.plan("tasks.kind=fixed").suite.weights
    assert (tasks > 0).all()
    assert (runs.plan("tasks.kind=fixed", "tasks.fixed=[[1, -1]]").suite.weights < 0).any()


def test_named_tasks_are_used_as_given():
    assert runs.plan("evaluation.tasks=[[0.1, -30]]").suite.weights.tolist() == [[0.1, -30]]
