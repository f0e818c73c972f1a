import json
from dataclasses import replace

import batches
import gymnasium as gym
import minari
import numpy as np
import pytest
import runs
import yaml
from batches import GOAL, LIMIT, MODES

import sfdist
from sfdist.agent import upgrade
from sfdist.base.errors import SfdistError
from sfdist.envs.rollouts import episodes_of
from sfdist.evaluation.episodes import Episodes
from sfdist.jobs.collect import collect

MASK = "env.action_mask=info:legal"
OWN = "env.id=batches:Climbs-v0", MASK
STOCK = "env.id=batches:stock", MASK, "env.cumulants=info:paid"


def collected(*settings, counts=(50, 3, 1, 400)):
    plan = runs.plan(*settings, "collectors.envs=5", "collectors.epsilon=1")
    collector, replay = plan.collector(0), plan.shard(0)
    rollouts, reports = zip(*map(collector.collect, counts), strict=True)
    collector.close()
    for rollout in rollouts:
        replay.add(rollout)
    assert [len(each.transitions) for each in rollouts] == list(counts)
    assert len(replay) == sum(counts)
    return list(episodes_of(rollouts)), reports


def assert_as_played_singly(episode, limit=LIMIT):
    """Returns whether it has its own ending."""
    env = gym.wrappers.TimeLimit(batches.Climb(), limit)
    obs, info = env.reset(options={"number": episode.obs["leaf0"][0, 0]})
    for step in range(len(episode)):
        row = episode[step]
        assert (row.obs["leaf0"] == obs).all() and (row.obs["mask"] == info["legal"]).all()
        obs, _, terminated, truncated, info = env.step(row.action + 1)
        assert (row.next_obs["leaf0"] == obs).all() and row.terminated == terminated
        assert (row.next_obs["mask"] == info["legal"] | terminated).all()
        assert row.cumulants == pytest.approx(info["paid"])
        assert step == len(episode) - 1 or not (terminated or truncated or row.truncated)
    return terminated or truncated


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "settings",
    [
        OWN,
        (*OWN, "env.kwargs.tensors=true", "env.cumulants=info:paid", "network.memory=gru"),
        STOCK,
        (*STOCK, "env.cumulants=batches:paid"),
        (*STOCK, "env.kwargs.limit=0", f"env.max_episode_steps={LIMIT}"),
        (*STOCK, "env.kwargs.is_async=true", f"env.max_episode_steps={LIMIT}"),
    ],
)
def test_a_batch_gives_the_transitions_of_the_environment_played_singly(mode, settings):
    episodes, reports = collected(*settings, f"env.kwargs.mode={mode}")
    assert batches.sizes[-1] == 5
    is_whole = [assert_as_played_singly(episode) for episode in episodes]
    assert all(is_whole[:-5])  # the steps may run out in one episode of each copy
    assert {bool(episode.terminated[-1]) for episode in episodes[:-5]} == {True, False}
    assert len({episode.obs["leaf0"][0, 0] for episode in episodes}) == len(episodes)
    assert sum(is_whole) <= sum(report.episodes for report in reports) <= len(episodes)


@pytest.mark.parametrize("mode", MODES)
def test_the_time_limit_holds_where_a_batch_has_none(mode):
    settings = *OWN, "env.kwargs.slip=endless", "env.max_episode_steps=9"
    episodes, reports = collected(*settings, f"env.kwargs.mode={mode}")
    is_whole = [assert_as_played_singly(episode, limit=9) for episode in episodes]
    assert 0 <= sum(report.episodes for report in reports) - sum(is_whole) <= 5
    assert max(map(len, episodes)) == 9
    assert all(is_whole[:-5]) == (mode == "Disabled")  # the others can only be cut together


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
def test_single_environments_may_write_over_their_observations(mode):
    episodes, _ = collected(*STOCK, "env.kwargs.reuses=true", f"env.kwargs.mode={mode}")
    assert all(map(assert_as_played_singly, episodes[:-5]))


@pytest.mark.parametrize(
    "settings, cause",
    [
        ((*OWN, "env.kwargs={mode: SameStep, slip: lost}"), "last observation is lost"),
        ((*OWN, "env.kwargs={mode: SameStep, slip: uncopied}"), "as if the reset wrote over it"),
        ((*STOCK, "env.kwargs={mode: SameStep, reuses: true}"), "as if the reset wrote over it"),
        ((*OWN, "env.kwargs={mode: SameStep, slip: says NextStep}"), "should be SAME_STEP"),
        ((*OWN, "env.kwargs.slip=says nothing"), "must be a gymnasium.vector.AutoresetMode"),
        ((*OWN, "env.kwargs={mode: Disabled, slip: unmasked}"), "may have reset them too"),
        ((*OWN, "env.kwargs.slip=nan"), "gave a NaN"),
        ((*OWN, "env.kwargs.num_envs=4"), "set collectors.envs instead"),
    ],
)
def test_a_batch_that_would_give_wrong_steps_is_refused(settings, cause):
    with pytest.raises(SfdistError, match=cause):
        collected(*settings)


def test_memory_waits_through_the_step_that_only_resets():
    plan = runs.plan(*OWN, "network.memory=stack", "network.memory_steps=3")
    collector, stacks = plan.collector(0), []
    step = collector._memory.step

    def noting(obs, carry):
        seen, carry = step(obs, carry)
        stacks.extend(seen[0].tolist())
        return seen, carry

    collector._memory.step = noting
    collector.collect(200)
    acted_on = [stack for stack in stacks if stack[-1][1] < LIMIT and stack[-1][2] < GOAL]
    for stack in acted_on:
        number, age, _ = stack[-1]
        assert [each[:2] for each in stack] == [[number, max(age - k, 0)] for k in (2, 1, 0)]
    assert len(acted_on) >= 200


@pytest.mark.parametrize(
    "settings, is_batched",
    [
        ((), True),
        (("env.batched=false",), False),
        (("env.wrappers=[gymnasium.wrappers:RecordEpisodeStatistics]",), False),
    ],
)
def test_an_id_with_both_entry_points(settings, is_batched):
    batches.sizes.clear()
    episodes, _ = collected("env.id=batches:Climb-v0", MASK, "env.cumulants=info:paid", *settings)
    assert all(map(assert_as_played_singly, episodes[:-5]))
    assert batches.sizes == [1, 5] * is_batched


def test_a_run_from_before_batches_stays_single(tmp_path):
    settings = "env.id=batches:Climb-v0", MASK, "env.cumulants=info:paid", f"run_dir={tmp_path}"
    sfdist.train(runs.small(*settings, "total_steps=200", "env.batched=false"))
    assert upgrade.fixed_settings({}, {"seed": 0})["env.batched"] is False
    saved = yaml.safe_load((tmp_path / "config.yaml").read_text())
    del saved["env"]["batched"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(saved))
    batches.sizes.clear()
    sfdist.train(runs.small(*settings, "total_steps=400"))
    assert batches.sizes == []


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_run_learns_resumes_and_is_evaluated_on_batches(tmp_path, mode, capsys):
    tasks = "evaluation.tasks=[[0, 1], [0, -1], [1, 0]]", "evaluation.episodes=30"
    settings = *OWN, f"env.kwargs.mode={mode}", *tasks, f"run_dir={tmp_path}"
    sfdist.train(runs.small(*settings, "total_steps=1000"))
    sfdist.train(runs.small(*settings, "total_steps=2000"))
    runs.assert_one_history(tmp_path, 2000)
    assert runs.steps_in_replay(tmp_path) == 2000
    assert "4 episodes in progress" in "".join(capsys.readouterr())
    rows = json.loads((tmp_path / "summary.json").read_text())["tasks"]
    most, least, ages = (r["undiscounted_return"] for r in rows if r["candidates"] == "task")
    # By hand: a quarter of the steps bar the action that is wanted, and the next best is 0.2.
    assert 1.2 <= most <= 1.9 and -0.9 <= least <= -0.8 and 10 <= ages <= 28


def test_every_test_episode_of_a_batch_is_whole_and_tasks_can_share_their_starts():
    plan = runs.plan(*OWN, "evaluation.tasks=[[1, 0], [1, 0.0001]]", "evaluation.episodes=5")
    model = runs.random_snapshot(plan.spec).to_model(plan.spec)
    for shares_starts in (False, True):
        suite, firsts = replace(plan.suite, shares_starts=shares_starts), []
        envs = plan.factory.make_batch(plan.spec.env, 3)
        episodes = Episodes(envs, model, suite, suite.attempts(model, None), "task", 5)
        episodes.start()
        while not episodes.is_over:
            shown = episodes.obs["leaf0"]
            firsts += [shown[env, 0] for env in episodes._running if shown[env, 1] == 0]
            episodes.step(pick(episodes.obs))
        lengths = np.array([np.where(n % 2, climbing(n), LIMIT) for n in firsts]).reshape(2, 5)
        assert episodes.played.undiscounted == pytest.approx(lengths * (lengths + 1) / 2, abs=1e-2)
        assert len(set(firsts)) == (5 if shares_starts else 10)


def pick(obs):
    """Episodes of an odd number climb whenever they may, and the others never."""
    climbs = (obs["leaf0"][:, 0] % 2 == 1) & obs["mask"][:, 2]
    return np.where(climbs, 2, obs["mask"].argmax(1))


def climbing(number):
    return np.flatnonzero(np.cumsum((number + np.arange(LIMIT)) % 4 != 2) == GOAL)[0] + 1


def test_collect_writes_whole_episodes_of_a_batch(tmp_path):
    collect(None, [f"out={tmp_path}/data", "steps=1000", *OWN, "collectors.envs=8"])
    episodes = list(minari.MinariDataset(tmp_path / "data/data"))
    assert batches.sizes[-1] == 8 and sum(map(len, episodes)) == 1000
    for episode in episodes:
        number, step, height = episode.observations.T
        assert (number == number[0]).all() and (step == np.arange(len(step))).all()
        assert (np.diff(height) == (episode.actions == 3)).all()
        assert episode.terminations[-1] == (height[-1] == GOAL)
    assert sum(len(each) < LIMIT and not each.terminations[-1] for each in episodes) <= 8


@pytest.mark.parametrize(
    "settings", [("env.id=CartPole-v1", "env.max_episode_steps=20"), ("env.id=batches:cart_poles",)]
)
def test_batched_cart_poles_follow_the_single_one(settings):
    """The second is EnvPool's."""
    episodes, _ = collected(*settings, "features.kind=reward", counts=(500, 700))
    env = gym.make("CartPole-v1", max_episode_steps=20)
    for episode in episodes[:-5]:
        env.reset()
        first = episode.obs["leaf0"][0]
        assert np.abs(first).max() <= 0.05
        env.unwrapped.state = first.astype(float)
        obs, rewards, terminated, truncated, _ = zip(*map(env.step, episode.action), strict=True)
        assert episode.next_obs["leaf0"] == pytest.approx(np.array(obs), abs=1e-4)
        assert (episode.cumulants[:, 0] == rewards).all() and (terminated[-1] or truncated[-1])
        assert episode.terminated[-1] == terminated[-1] or len(episode) == 20
    assert {len(episode) == 20 for episode in episodes[:-5]} == {True, False}


@pytest.mark.parametrize("is_batched", [True, False])
def test_each_pool_has_a_seed_of_its_own(is_batched):
    plan = runs.plan(
        "env.id=batches:cart_poles", "features.kind=reward", f"env.batched={is_batched}"
    )
    assert plan.inspect(may_refuse=True) == []
    first, second = (plan.collector(i).collect(4)[0].transitions.obs["leaf0"] for i in (0, 1))
    assert not np.isin(first, second).any()


def test_a_pool_that_is_given_no_seed_is_told_how():
    (warning,) = runs.plan("env.id=batches:unseeded_poles", "features.kind=reward").inspect(True)
    assert "batch_seed" in warning


def test_a_pool_is_evaluated_from_the_same_starts_every_time_and_by_one_process():
    plan = runs.plan("env.id=batches:cart_poles", "features.kind=reward")
    snapshot, evaluator = runs.random_snapshot(plan.spec), plan.judge()
    labelled = plan.collector(0).collect(100)[0].transitions
    first = evaluator.evaluate(snapshot, True, labelled).metrics()
    evaluator.helpers = [lambda share: pytest.fail("its starts would be others")]
    assert evaluator.evaluate(snapshot, True, labelled).metrics() == first


@pytest.mark.parametrize(
    "settings",
    [
        ["env.id=batches:with_a_default_limit"],
        ["env.id=batches:with_no_default_limit", "env.max_episode_steps=5"],
    ],
)
def test_a_function_that_takes_a_time_limit(settings):
    episodes, _ = collected(MASK, *settings)
    assert all(assert_as_played_singly(episode, limit=5) for episode in episodes[:-5])


@pytest.mark.parametrize(
    "settings, cause",
    [
        (["env.id=batches:Unlike-v0"], "its spaces differ"),
        (["env.id=batches:Climb-v0", "env.kwargs.reuses=true"], "reuses"),
    ],
)
def test_an_id_whose_batched_form_is_no_twin_stays_single(settings, cause):
    plan = runs.plan(*settings, MASK, "env.cumulants=info:paid")
    (warning,) = plan.inspect(may_refuse=True)
    assert cause in warning and not plan.factory.is_batched
