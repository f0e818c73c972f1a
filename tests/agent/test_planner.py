"""The default choice of a reward-free agent, against hand arithmetic and value iteration."""

import numpy as np
import pytest
import runs
import stored
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sfdist
from sfdist.agent.planner import why_not_planned
from sfdist.cli import main

GAMMA = 0.9


def train(folder, state, action, next_state, ends=None, *more):
    """psi hardly learns in so few updates, so whatever is right comes from the plan."""
    ends = np.zeros(len(action), bool) if ends is None else ends
    arrays = {"observations": state, "actions": action, "next_observations": next_state}
    path = stored.write_flat(folder / "a.npz", arrays | {"terminals": ends, "timeouts": ~ends})
    own = f"data.path={path}", "env.id=null", f"gamma={GAMMA}", "features.kind=random"
    own += "features.dim=32", "total_updates=64", "learner.batch_size=1024", *more
    return sfdist.load(sfdist.train(runs.small(*own, f"run_dir={folder}/run")).run_dir)


def task(agent, paid):
    return agent.infer_task(reward=lambda obs, action, next_obs: paid[next_obs])


def gamble(folder, *more):
    """From state 0: wait, toss a coin between 1 and 2, or go to 3. Those never change."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(4, size=24_000), rng.integers(3, size=24_000)
    landed = np.choose(action, [0, rng.integers(1, 3, len(action)), 3])
    return train(folder, state, action, np.where(state, state, landed), None, *more)


@pytest.mark.parametrize("kind", ["random", "fb"])
def test_a_toss_is_weighed_by_its_chances(tmp_path, kind):
    agent = gamble(tmp_path, f"features.kind={kind}")
    for paid, best, value in (
        ([0, 1, -1, 0.5], 2, 5),
        ([0, 3, -1, 0.5], 1, 10),
        ([0, -1, -1, -1], 0, 0),
    ):
        w = task(agent, paid)
        assert agent.act(0, w) == best
        assert agent.predicted_returns(0, w) @ w == pytest.approx(value, rel=0.1, abs=0.05)
    assert agent.act(0, task(agent, [0, 3, -1, 0.5]), mask=[1, 0, 1]) == 2


@pytest.mark.slow
@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_in_a_random_mdp_with_ends_the_plan_is_worth_the_optimum(tmp_path_factory, seed):
    rng, count = np.random.default_rng(seed), 8
    outcomes, is_end = rng.integers(count, size=(count, 3, 2)), np.arange(count) == count - 1
    state, action = rng.integers(count - 1, size=30_000), rng.integers(3, size=30_000)
    following = outcomes[state, action, (rng.random(len(state)) < 0.3).astype(int)]
    agent = train(tmp_path_factory.mktemp("mdp"), state, action, following, is_end[following])
    paid, states = rng.normal(size=count), np.arange(count - 1)
    w = task(agent, paid)
    taken, (best, ours) = agent.act_batch(states, w), np.zeros((2, count))
    for _ in range(200):
        best[:-1] = ((paid + GAMMA * best)[outcomes[:-1]] @ [0.7, 0.3]).max(1)
        ours[:-1] = (paid + GAMMA * ours)[outcomes[states, taken]] @ [0.7, 0.3]
    np.testing.assert_allclose(ours, best, atol=0.15)
    predicted = [agent.predicted_returns(each, w) @ w for each in states]
    np.testing.assert_allclose(predicted, ours[:-1], atol=0.4)


def test_steps_that_never_recur_are_not_planned_on(tmp_path):
    rng = np.random.default_rng(0)
    place = rng.normal(size=(1000, 1))
    agent = train(tmp_path, place, rng.integers(2, size=1000), place + 1)
    assert "only 0% of the held-out" in why_not_planned(agent._model.counts)
    w = agent.goal_task([0.5])
    assert (agent.act_batch(place, w) == agent.act_batch(place, w, "task")).all()


def test_an_unseen_observation_is_left_to_psi_and_an_untried_action_is_not_planned(tmp_path):
    rng = np.random.default_rng(0)
    place, action = rng.integers(3, size=(9000, 1)) / 2, rng.integers(3, size=9000)
    action[(place[:, 0] == 0) & (action == 2)] = 1
    agent = train(tmp_path, place, action, action[:, None] / 2)
    w = agent.infer_task(reward=lambda obs, action, next_obs: next_obs[0])
    assert agent.act_batch([[0.0], [-0.0], [0.5]], w).tolist() == [1, 1, 2]
    unseen = rng.normal(size=(50, 1))
    assert (agent.act_batch(unseen, w) == agent.act_batch(unseen, w, "task")).all()


def test_psi_keeps_its_way_where_that_meets_an_action_that_was_missed_by_chance(tmp_path):
    """State 2 was left only once, by action 0. From state 1, action 1 leads there."""
    state, action = np.r_[np.tile([0, 0, 1, 1], 500), 2], np.r_[np.tile([0, 1], 1000), 0]
    agent = train(tmp_path, state, action, np.where(action, state + 1, 0), None, "data.support=0")
    model = agent._model
    w = task(agent, [1, 0, 0])
    for own, wanted in (0, [0, 0]), (1, [1, 1]):
        model._wrappers.clear()
        model.psi.of_choices = lambda state, z, own=own: (
            99 * torch.eye(2)[own][:, None] * z[:, None]
        )
        assert agent.act_batch([0, 1], w).tolist() == wanted


def test_a_short_sighted_psi_is_not_set_against_the_plan(tmp_path):
    state, action = np.r_[np.tile([0, 0, 1, 1], 500), 2], np.r_[np.tile([0, 1], 1000), 0]
    own = "data.support=0", "learner.psi_gamma=0.5"
    agent = train(tmp_path, state, action, np.where(action, state + 1, 0), None, *own)
    w = task(agent, [1, 0, 0])
    agent._model.psi.of_choices = lambda state, z: 99 * torch.eye(2)[1][:, None] * z[:, None]
    assert agent.act_batch([0, 1], w).tolist() == [0, 0]
    assert agent.predicted_returns(0, w) @ w == pytest.approx(1 / (1 - GAMMA), rel=0.05)


def test_one_lucky_try_is_no_sure_thing(tmp_path):
    """Action 0 led to state 1 in all of 2,000 tries, and action 1 to state 2 in its only one."""
    state, action = np.r_[0, np.tile([0, 1, 2], 2000)], np.r_[1, np.zeros(6000, int)]
    agent = train(tmp_path, state, action, np.where(state, state, 1 + action))
    assert agent.act(0, task(agent, [0, 1, 2])) == 0


def test_a_state_that_the_sampled_steps_miss_gets_no_made_up_reward(tmp_path):
    """Only 30 of the 40,030 steps lead to the states 2 and 3."""
    rng = np.random.default_rng(0)
    state, action = np.r_[np.full(30, 2), rng.integers(2, size=40_000)], np.arange(40_030) % 2
    following = np.where(state == 2, 2 + action, action)
    agent = train(
        tmp_path, state, action, following, following == 3, "evaluation.labelled_steps=99"
    )
    phi = agent.features(next_obs=range(4))
    assert phi @ task(agent, [1, 2, 0, -20]) == pytest.approx([1, 2, 0, -20], abs=0.5)
    w = agent.infer_task(next_obs=[0, 0, 1] * 30, reward=[1, 1, 2] * 30)
    assert phi @ w == pytest.approx([1, 2, 1, 1], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
def test_an_exported_file_plans_too(tmp_path, suffix):
    agent = gamble(tmp_path)
    assert main(["export", f"{tmp_path}/run", f"out={tmp_path}/a.{suffix}"]) == 0
    w = np.float32(
        [task(agent, paid) for paid in ([0, 1, -1, 0.5], [0, 3, -1, 0.5], [0, -1, -1, -1])]
    )
    if suffix == "pt2":
        module = torch.export.load(tmp_path / "a.pt2").module()
        actions = module(torch.zeros(3), torch.tensor(w))
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "a.onnx")
        (actions,) = session.run(None, {"obs": np.zeros(3, np.float32), "w": w})
    assert actions.tolist() == [2, 1, 0]
