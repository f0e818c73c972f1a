import numpy as np
import pytest
import runs
from hypothesis import given
from hypothesis import strategies as st

import sfdist
from sfdist.agent.inference import fit_tasks


@pytest.fixture(scope="module")
def agent():
    plan = runs.plan("env.id=toys:Nested-v0", "features.kind=laplacian", "features.dim=5")
    return sfdist.Agent(runs.random_snapshot(plan.spec).to_model(plan.spec), 0)


@pytest.fixture(scope="module")
def steps():
    space = runs.plan("env.id=toys:Nested-v0").spec.env.observations.space
    space.seed(0)
    obs = [space.sample() for _ in range(201)]
    return {"obs": obs[:-1], "action": [-1, 0, 1, 1] * 50, "next_obs": obs[1:]}


@given(st.integers(0, 999))
def test_a_planted_w_is_recovered_whatever_the_units(seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-4, 5, size=4)
    phi, w = rng.normal(size=(50, 4)) * units, rng.normal(size=4) / units
    (fit,) = fit_tasks(phi, (phi @ w)[:, None], is_learned=True)
    np.testing.assert_allclose(fit.w * units, w * units, atol=1e-3)
    assert fit.explained == pytest.approx(1)


def test_there_is_no_intercept_and_the_explained_share_is_by_hand():
    # w is the mean of 1 and 3. The squared errors sum to 2, over 3 spare rows; the variance is 1.5.
    (fit,) = fit_tasks(np.array([[1.0], [1], [0], [0]]), np.array([[1.0], [3], [0], [0]]), False)
    assert (fit.w[0], fit.explained) == pytest.approx((2, 1 - 2 / 3 / 1.5))


def test_a_constant_reward_can_be_explained():
    (fit,) = fit_tasks(np.ones((9, 1)), np.full((9, 1), -0.1), is_learned=True)
    assert (fit.explained, fit.doubt) == (pytest.approx(1), None)


@pytest.mark.filterwarnings("error")
def test_an_agent_recovers_a_w_planted_on_its_features(agent, steps):
    w = np.array([1, -2, 0, 0.5, 3])
    reward = [agent.features(*step) @ w for step in zip(*steps.values(), strict=True)]
    np.testing.assert_allclose(agent.infer_task(**steps, reward=reward), w, atol=0.01)


def test_noise_and_silence_are_warned_of(agent, steps):
    with pytest.warns(UserWarning, match="explain only"):
        agent.infer_task(**steps, reward=np.random.default_rng(0).random(200))
    with pytest.warns(UserWarning, match="every reward is zero"):
        assert not agent.infer_task(**steps, reward=np.zeros(200)).any()


def test_too_few_steps_and_a_large_offset_are_warned_of(agent, steps):
    few = {name: values[:5] for name, values in steps.items()}
    assert "5 steps are too few" in agent.fit_task(**few, reward=np.arange(5)).doubt
    assert "subtract it" in agent.fit_task(**steps, reward=np.eye(200)[0] - 1).doubt


def test_a_goal_outside_a_discrete_space_is_refused():
    spec = runs.plan("env.id=toys:Ring-v0", "features.kind=hilp").spec
    with pytest.raises(sfdist.SfdistError, match=r"12 is not in Discrete\(12\)"):
        sfdist.Agent(runs.random_snapshot(spec).to_model(spec), 0).goal_task(12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": [2] * 200}, r"action\[0\] is 2, but the environment's actions are -1 to 1"),
        ({"action": [0] * 199}, "action must be 200 finite numbers"),
        ({"next_obs": []}, "next_obs has 0 rows"),
        ({"next_obs": None}, "need next_obs="),
        ({"obs": 2}, "must be a sequence"),
        ({"obs": []}, "no steps"),
        ({"reward": [0] * 199 + [np.nan]}, r"reward\[199\] is NaN"),
        ({"reward": np.ones((200, 2))}, r"not of shape \[200, 2\]"),
    ],
)
def test_bad_steps_are_refused(agent, steps, change, message):
    with pytest.raises(sfdist.SfdistError, match=message):
        agent.infer_task(**steps | {"reward": np.ones(200)} | change)
