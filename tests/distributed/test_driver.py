"""Real Ray actors."""

import functools
import os

import gymnasium as gym
import kit
import pytest
import ray
import runs
import toys
from processes import actor_pids

import sfdist
from sfdist.distributed import driver
from sfdist.distributed.cluster import Reservation
from sfdist.distributed.driver import Driver

ON_RAY = ("collectors.count=2", "collectors.cpus=0.25")
ONE = "collectors.count=1"  # each actor takes seconds to start


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False)
    yield
    ray.shutdown()


def train(run_dir, *settings):
    return sfdist.train(runs.small(f"run_dir={run_dir}", *ON_RAY, *settings))


def test_classes_and_functions_that_only_this_program_has_reach_the_actors(tmp_path):
    class Corridor(toys.Fork):
        pass

    class Own(kit.Bilinear):
        pass

    config = runs.small(f"run_dir={tmp_path}", *ON_RAY, "evaluation.tasks=[[1, 0]]")
    config.env.id, config.network.psi = Corridor, Own
    config.env.wrappers = [functools.partial(toys.Affine, times=3)]
    config.env.cumulants = lambda obs, action, next_obs, reward, info: 2 * reward
    assert sfdist.train(config).summary["eval/return"] == 3


def test_a_short_run_learns_with_the_users_own_parts(tmp_path):
    gym.register("KnownToTheDriverAlone-v0", entry_point=toys.Fork, max_episode_steps=12)
    result = train(
        tmp_path,
        "env.id=KnownToTheDriverAlone-v0",
        "tasks={kind: 'toys:Cone', kwargs: {width: 3}}",
        "network={encoder: 'toys:Lookup', encoder_kwargs: {size: 8}}",
        "evaluation.tasks=[[1, 0], [1, 3]]",
        "evaluation.every_steps=500",
        "replay.shards=2",
        "total_steps=8001",
    )
    assert result.summary["eval/score"] == pytest.approx(1)
    assert [sfdist.load(tmp_path).act(0, w) for w in ([1, 0], [1, 3])] == [7, 8]
    rows = runs.rows(tmp_path)
    assert rows[-1]["env_steps"] == rows[-1]["snapshot_steps"] == 8001
    late = [row for row in rows if "updates" in row and row["env_steps"] > 4000]
    assert all(14 < row["system/replay_ratio"] < 16.1 for row in late)
    # Collectors get the learner's weights: an episode of a random walk takes four steps.
    lengths = [row["collect/episode_length"] for row in late if "collect/episode_length" in row]
    assert sum(lengths) / len(lengths) < 2.6


def test_features_are_learned_and_tasks_inferred_from_several_shards(tmp_path):
    settings = ("features.kind=reward", "tasks.kind=simplex", "replay.shards=2", "total_steps=4000")
    summary = train(tmp_path, *settings).summary
    assert summary["eval/score"] == pytest.approx(1)
    assert summary["eval/explained"] > 0.95


def test_goals_come_from_several_shards(tmp_path):
    train(
        tmp_path, "env.id=toys:Ring-v0", "features.kind=hilp", "replay.shards=2", "total_steps=800"
    )
    losses = [row["features/loss"] for row in runs.rows(tmp_path) if "features/loss" in row]
    assert losses[-1] < losses[0] / 2


def test_a_run_holds_no_cpu_until_it_can_have_all_that_it_needs():
    first, second = (Reservation([{"CPU": 1}, {"CPU": 0.5}], None) for _ in range(2))
    first.wait(60)
    with pytest.raises(sfdist.SfdistError, match="did not come free"):
        second.wait(0.1)
    assert ray.available_resources()["CPU"] == 0.5
    first.release()
    second.wait(60)
    second.release()


def test_a_fault_that_repeats_ends_the_run_with_its_cause(tmp_path):
    cause = "collector 0 failed 4 times in a row. The last time, a rollout of .* 1 s"
    with pytest.raises(sfdist.SfdistError, match=cause):
        faulty = ("env.id=toys:Faulty-v0", "env.kwargs.fault=hang", "env.kwargs.after=99")
        # The run is long, so that the steps between two hangs are too few to count as progress.
        train(tmp_path, *faulty, "collectors.count=1", "timeout_s=1", "total_steps=1e6")


def test_an_evaluation_may_take_many_times_the_timeout(tmp_path, capsys):
    slow = "env.id=hidden:Lamp-v0", "env.kwargs.sleep_s=0.05", "timeout_s=4", "total_steps=64"
    summary = train(tmp_path, *slow, "evaluation.episodes=4", "collectors.envs=1", ONE).summary
    assert summary["eval/episodes"] == 4
    assert "Replacing" not in capsys.readouterr().out


def test_a_run_goes_on_with_other_numbers_of_collectors_and_shards(tmp_path):
    train(tmp_path, "tasks.kind=simplex", "collectors.count=0", "total_steps=1000")
    train(tmp_path, "tasks.kind=simplex", "replay.shards=2", "total_steps=2500")
    assert runs.steps_in_replay(tmp_path) == 2500
    result = train(tmp_path, "tasks.kind=simplex", "collectors.count=0", "total_steps=4000")
    assert runs.steps_in_replay(tmp_path) == 4000
    assert result.summary["updates"] == 1000
    assert result.summary["eval/score"] == pytest.approx(1)
    runs.assert_one_history(tmp_path, 4000)


def test_a_replay_that_is_too_large_for_the_learners_node_goes_to_a_shard(tmp_path, monkeypatch):
    run, shards = Driver.run, []
    monkeypatch.setattr(
        Driver, "run", lambda *given: shards.append(len(actor_pids("Shard"))) or run(*given)
    )
    settings = "tasks.kind=simplex", "replay.capacity=3000", "collectors.count=1"
    size = runs.plan(*settings).shard_bytes
    for steps, memory in (1500, 2 * size), (2000, 2 * size - 1):
        monkeypatch.setattr(Reservation, "node_memory", lambda *_, memory=memory: memory)
        summary = train(tmp_path, *settings, f"total_steps={steps}").summary
        assert runs.steps_in_replay(tmp_path) == steps
    assert shards == [0, 1]
    assert summary["eval/score"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("collectors.count=5", "reserves 2.25 CPUs"), ("learner.device=cuda", "has no GPU")],
)
def test_what_the_cluster_can_never_give_is_refused(tmp_path, setting, message):
    with pytest.raises(sfdist.SfdistError, match=message):
        train(tmp_path / "run", setting)
    assert not (tmp_path / "run").exists()


def test_the_launch_script_shows_an_environments_traceback_once(tmp_path):
    faulty = ("env.id=toys:Faulty-v0", "env.kwargs.fault=raise", f"run_dir={tmp_path}")
    env = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    code, output = runs.python(runs.ROOT / "launch/usfa.py", *runs.SMALL, *ON_RAY, *faulty, env=env)
    assert code == 1
    assert output.count("Traceback") == output.count("RuntimeError: the gearbox jammed") == 1


def test_a_slow_environment_gets_more_collectors_which_share_the_last_evaluation(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(driver, "_LONG_EVALUATION_S", 0)
    (players := tmp_path / "players").mkdir()
    slow = "env.id=batches:Sleepy", f"env.kwargs.folder={players}", "collectors.cpus=0.5"
    settings = *slow, "total_steps=4000", "evaluation.episodes=3", "evaluation.every_steps=1e9"
    summary = train(tmp_path / "run", *settings, "collectors.count=auto").summary
    assert "Using 2 collector(s)" in "".join(capsys.readouterr())
    runs.assert_one_history(tmp_path / "run", 4000)
    plan = runs.plan(*settings)
    resets = [set(map(int, path.read_text().split())) for path in players.iterdir()]
    tested = [{plan.suite.reset_seed(task, n) for n in range(3)} for task in range(6)]
    assert sum(any(each <= seeds for each in tested) for seeds in resets) == 3
    alone = sfdist.evaluate(tmp_path / "run")
    assert alone["eval/return"] == pytest.approx(summary["eval/return"])


def test_a_batch_of_environments_reaches_the_actors(tmp_path):
    settings = "env.id=batches:Climbs-v0", "env.action_mask=info:legal", "collectors.envs=100"
    summary = train(tmp_path, *settings, "evaluation.tasks=[[0, -1]]", "total_steps=4001").summary
    assert runs.steps_in_replay(tmp_path) == 4001
    assert -0.9 <= summary["eval/undiscounted_return"] <= -0.8


def test_a_run_on_shards_starts_from_one_in_a_process_and_keeps_its_best(fork_run, tmp_path):
    own = "replay.shards=2", "total_steps=3000", "evaluation.every_steps=500", "tasks.kind=fixed"
    summary = train(tmp_path, f"start_from={fork_run.run_dir}", *own).summary
    assert (runs.steps_in_replay(tmp_path), summary["eval/score"]) == (7001, 1)
    assert sfdist.load(tmp_path, "best").act(0, [1, 0]) == 7
