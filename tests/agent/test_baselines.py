"""Each baseline on the Trip MDP, where hand arithmetic says what it must earn."""

import gymnasium as gym
import numpy as np
import pytest
import runs

import sfdist
from sfdist.base.errors import InputError

TRIP = (
    "env.id=sfdist/FiniteMDP-v0",
    "env.kwargs.mdp=trip",
    "gamma=1",
    "tasks.kind=fixed",
    "total_steps=4000",
    "evaluation.tasks=[[1, 0], [1, 1]]",
)
DETOUR = 2**0.5 - 0.1  # for (1, 1); either way out of the first state pays 1


def returns(tmp_path, *settings):
    summary = sfdist.train(runs.small(f"run_dir={tmp_path}", *settings)).summary
    return [row["return"] for row in summary["tasks"] if row["candidates"] == "both"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "tasks", "diagonal"),
    [
        ("per_task", "fixed", 1),  # neither axis takes the detour, so GPI over them cannot
        ("test_task", "fixed", DETOUR),
        ("uvfa", "simplex", DETOUR),
        ("printed", "simplex", DETOUR),
    ],
)
def test_who_finds_the_detour(tmp_path, baseline, tasks, diagonal):
    settings = [each for each in TRIP if "tasks.kind" not in each]
    found = returns(tmp_path, *settings, f"baseline={baseline}", f"tasks.kind={tasks}")
    np.testing.assert_allclose(found, [1, diagonal], atol=0.05)
    if baseline == "test_task":
        with pytest.raises(InputError, match="only the tasks that it was trained on"):
            sfdist.load(tmp_path).act(0, [0, 1])
    else:
        assert sfdist.load(tmp_path).act(0, [0, 1]) == 1


@pytest.mark.parametrize(("baseline", "earned"), [("per_task", 2), ("best_at_start", 1)])
def test_gpi_changes_policy_on_the_way_and_the_best_at_the_start_does_not(
    tmp_path, baseline, earned
):
    settings = "env.id=toys:TwoCourses-v0", "gamma=1", "tasks.kind=fixed"
    tasks = "tasks.fixed=[[1, -1], [-1, 1]]", "evaluation.tasks=[[1, 1]]"
    assert returns(tmp_path, f"baseline={baseline}", *settings, *tasks) == [earned]
    if baseline == "best_at_start":
        with pytest.raises(InputError, match="act keeps no state"):
            sfdist.load(tmp_path).act(0, [1, 1])
    env, episode = (
        gym.make("TwoCourses-v0", disable_env_checker=True),
        sfdist.load(tmp_path).episode([1, 1]),
    )
    obs, total, is_over = env.reset()[0], 0, False
    while not is_over:
        obs, reward, is_over, *_ = env.step(episode.act(obs))
        total += sum(reward)
    assert total == earned


def test_a_baseline_is_refused_what_would_change_its_method():
    with pytest.raises(InputError, match=r"per_task needs gpi\.candidates"):
        runs.small("baseline=per_task", "gpi.candidates=task")
    with pytest.raises(InputError, match=r"uvfa needs features\.kind=given"):
        runs.small("baseline=uvfa", "features.kind=reward")
