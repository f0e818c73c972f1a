import numpy as np
import runs

from sfdist.agent.agent import Agent
from sfdist.data.actions import DiscreteActions
from sfdist.data.transitions import Transitions
from sfdist.training.exploration import Exploration


def test_no_transition_crosses_a_reset():
    plan = runs.plan("env.id=toys:Counter-v0", "env.max_episode_steps=6")
    collector, replay = plan.collector(0), plan.shard(0)
    rollouts = [collector.collect(steps)[0] for steps in (50, 3, 201)]
    for rollout in rollouts:
        replay.add(rollout)
        assert (rollout.is_first == (rollout.transitions.obs["leaf0"][:, 1] == 0)).all()
    collected = Transitions.concatenate([rollout.transitions for rollout in rollouts])
    assert len(collected) == len(replay) == 254
    for rows in (collected, replay.peek(3000, np.random.default_rng(0))):
        (episode, step), (next_episode, next_step) = rows.obs["leaf0"].T, rows.next_obs["leaf0"].T
        assert (next_episode == episode).all()
        assert (next_step == step + 1).all()
        assert (rows.cumulants == np.column_stack([next_step, rows.action])).all()
    assert (collected.truncated == (collected.next_obs["leaf0"][:, 1] == 6)).all()
    assert (collected.truncated & ~collected.terminated).any()


def test_each_episode_has_one_task_of_its_own():
    rollout, report = runs.plan("env.id=toys:Counter-v0").collector(0).collect(400)
    rows = rollout.transitions
    episodes, tasks = rows.obs["leaf0"][:, 0].tolist(), list(map(tuple, rows.task))
    assert len(set(episodes)) == len(set(tasks)) == len(set(zip(episodes, tasks, strict=True))) > 50
    ended = rows.terminated | rows.truncated
    in_ended = np.isin(episodes, rows.obs["leaf0"][ended, 0])
    assert (report.episodes, report.length_sum) == (ended.sum(), in_ended.sum())
    assert np.isclose(report.return_sum, (rows.task * rows.cumulants)[in_ended].sum(), rtol=1e-4)


def test_beside_an_explorer_the_agent_plays_whole_episodes_and_only_those_are_reported():
    own = "env.id=sfdist/LinearQuadratic-v0", "env.max_episode_steps=20", "collectors.envs=8"
    rollout, report = runs.plan(*own, "collectors.explore=rnd").collector(0).collect(8 * 20)
    truncated = rollout.transitions.truncated
    lengths = [int(truncated[rollout.env_id == copy].argmax()) + 1 for copy in range(8)]
    assert (lengths[::2], lengths[1::2]) == ([20] * 4, [20, 3, 6, 12])  # the horizon is 2
    assert (report.episodes, report.length_sum) == (1, 20)


def test_collectors_differ_from_one_another():
    plan = runs.plan("env.id=toys:Counter-v0")
    first, second = (plan.collector(index).collect(8)[0] for index in (0, 1))
    assert not set(first.env_id) & set(second.env_id)
    assert not np.isin(first.transitions.task, second.transitions.task).any()


def test_an_environment_that_stands_still_gets_new_tasks_only_if_asked():
    def tasks_in_one_episode(redraw):
        settings = "env.id=toys:OneState-v0", "collectors.envs=1", f"collectors.redraw={redraw}"
        plan = runs.plan(*settings, "collectors.epsilon=0")
        (collector := plan.collector(0)).load_weights(runs.random_snapshot(plan.spec).weights, 1)
        return len(np.unique(collector.collect(12)[0].transitions.task, axis=0))

    assert (tasks_in_one_episode(0), tasks_in_one_episode(1)) == (1, 12)


def test_without_exploration_a_collector_plays_the_published_policy():
    fixed = ("tasks.kind=fixed", "tasks.fixed=[[3, -1]]")
    plan = runs.plan("env.id=toys:Nested-v0", "collectors.epsilon=0", *fixed)
    snapshot, collector = runs.random_snapshot(plan.spec, seed=2), plan.collector(0)
    collector.load_weights(snapshot.weights, version=5)
    rollout, report = collector.collect(60)
    observations = [plan.spec.env.observations.join(row) for row in rollout.transitions.obs]
    expected = Agent(snapshot.to_model(plan.spec), 0).act_batch(observations, [3, -1])
    assert (rollout.transitions.action - 1 == expected).all()
    assert len(set(expected)) > 1
    assert report.weights_version == 5


def test_each_environment_explores_at_its_own_rate():
    exploration = Exploration(
        np.array([0, 0.1, 1]), DiscreteActions(3), np.random.default_rng(0), 30
    )
    actions = np.array([exploration.choose(lambda envs: -1) for _ in range(5000)])
    mean_repeat = 3.05  # of Zipf(2), cut at 30
    expected = 0.1 * mean_repeat / (0.1 * mean_repeat + 0.9)
    np.testing.assert_allclose((actions >= 0).mean(0), [0, expected, 1], atol=0.04)


def test_what_a_users_constructor_draws_is_the_same_in_every_copy():
    plans = [
        runs.plan("env.id=toys:Lottery-v0", "tasks.kind=toys:pool", f"seed={s}") for s in (0, 1)
    ]
    rows = Transitions.concatenate(
        [plan.collector(0).collect(200)[0].transitions for plan in plans]
    )
    assert len(np.unique(rows.cumulants, axis=0)) == 1
    assert len(np.unique([*rows.task, *plans[0].suite.weights], axis=0)) == 5
