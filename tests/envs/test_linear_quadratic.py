import functools

import numpy as np
import pytest
import runs
from scipy import optimize

import sfdist
from sfdist.agent.model import build_model
from sfdist.agent.saved import Snapshot
from sfdist.envs.linear_quadratic import LinearQuadratic, Regulator
from sfdist.evaluation.evaluator import Evaluator
from sfdist.evaluation.player import SuitePlayer
from sfdist.evaluation.suite import suite_optima

GAMMA = 0.9


def test_one_state_by_hand():
    # With one step left, nothing is worth doing. With two, u = -x / 3 costs 1 + 1/9 + (2/3)^2 / 2.
    env = LinearQuadratic([[1]], [[1]], [[[1]]], [[[1]]])
    assert Regulator(env, np.ones(1), 0.5).optimum(np.ones((1, 1)), 2) == pytest.approx(-4 / 3)


@pytest.mark.parametrize("seed", range(2))
def test_the_optimum_and_psi_are_those_of_a_search_over_actions(seed):
    env, task, steps = LinearQuadratic(), np.random.default_rng(seed).dirichlet(np.ones(4)), 45

    def sums(actions):
        env.reset(seed=seed)
        return sum(GAMMA**t * env.step(u)[1] for t, u in enumerate(actions.reshape(-1, 2)))

    def padded(first):
        return np.pad(first, (0, 2 * steps - len(first)))

    actions = padded(optimize.minimize(lambda first: -sums(padded(first)) @ task, np.zeros(40)).x)
    start = env.reset(seed=seed)[0][None]
    regulator = Regulator(env, task, GAMMA)
    assert regulator.optimum(start, steps) == pytest.approx(sums(actions) @ task, rel=2e-3)
    np.testing.assert_allclose(regulator.psi(start, actions[None, :2])[0], sums(actions), rtol=0.03)


@pytest.mark.parametrize(
    ("settings", "is_known"),
    [
        (["evaluation.tasks=[[1,0,0,0],[0,1,0,0],[0,0,1,0],[0,0,0,1]]"], True),
        (["evaluation.tasks=[[1,0,0,-1]]"], False),
        (["evaluation.tasks=[[1,0,0,0]]", "env.kwargs.bound=0.1"], False),
    ],
)
def test_the_optimum_is_given_only_where_it_holds(settings, is_known):
    plan = runs.plan("env.id=sfdist/LinearQuadratic-v0", "evaluation.episodes=200", *settings)
    assert np.isfinite(suite_optima(plan.suite, plan.factory, GAMMA).values).all() == is_known


def test_a_singular_cost_typed_with_few_digits_still_has_an_optimum():
    env = LinearQuadratic(np.eye(2), np.eye(2), [[[1, 0.667], [0.667, 0.444]]], [np.eye(2)])
    assert Regulator(env, np.ones(1), 0.5).optimum(np.ones((1, 2)), 1) == pytest.approx(-2.778)


def optimal_evaluation(*settings):
    """Of an agent that plays each task's exact gain."""
    plan = runs.plan("env.id=sfdist/LinearQuadratic-v0", f"gamma={GAMMA}", *settings)
    env = LinearQuadratic(**plan.config.env.kwargs)

    @functools.cache
    def gain(*w):
        """By value iteration. An environment that is idle has no task."""
        a, b, q, r = env.a, env.b, np.tensordot(w, env.q, 1), np.tensordot(w, env.r, 1)
        cost = q
        for _ in range(200):
            found = GAMMA * np.linalg.pinv(r + GAMMA * b.T @ cost @ b) @ b.T @ cost @ a
            cost = q + GAMMA * a.T @ cost @ (a - b @ found)
        return found

    class Exact(SuitePlayer):
        def _play(self, episodes):
            episodes.start()
            while not episodes.is_over:
                pairs = zip(episodes.obs["leaf0"], episodes.w, strict=True)
                episodes.step(np.array([-gain(*w) @ x / env.bound for x, w in pairs]))

    evaluator = Evaluator(Exact(plan.spec, plan.factory, plan.suite))
    return evaluator.evaluate(Snapshot(build_model(plan.spec).weights(), 0), final=True).metrics()


def test_an_optimal_agent_has_no_utility_loss_though_the_starts_are_random():
    found = optimal_evaluation("tasks.kind=simplex", "evaluation.num_tasks=8")
    assert found["eval/score"] == pytest.approx(1, abs=1e-3)
    assert found["eval/max_utility_loss"] == pytest.approx(0, abs=1e-3)
    assert found["eval/cardinality"] == 8


@pytest.mark.parametrize(
    ("setting", "missing"),
    [
        ("evaluation.tasks=[[0, 0, 0, 1]]", "eval/score"),  # doing nothing costs nothing
        (
            f"env.kwargs={{transition: {np.diag([1.1] * 4).tolist()}, control: {[[0, 0]] * 4}}}",
            "eval/psi_error",
        ),
    ],
)
def test_a_figure_with_no_meaning_is_left_out(setting, missing, tmp_path):
    short = "env.id=sfdist/LinearQuadratic-v0", "total_steps=200", "env.max_episode_steps=5"
    config = runs.small(*short, "gamma=0.9", "tasks.kind=simplex", setting, f"run_dir={tmp_path}")
    summary = sfdist.train(config).summary
    assert "eval/optimum" in summary
    assert missing not in summary
