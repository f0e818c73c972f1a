"""Runs on data sets, and `sfdist collect`."""

import json
import shutil
import signal
from collections import Counter

import minari
import numpy as np
import pytest
import runs
import stored

import sfdist
from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError
from sfdist.cli import main
from sfdist.distributed.driver import Driver
from sfdist.distributed.learners import LearnerGroup
from sfdist.distributed.pools import RemoteEvaluator
from sfdist.jobs.collect import collect
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.storage.sweep_folder import Status
from sfdist.tracking.names import METRICS
from sfdist.training import offline
from sfdist.training.pacing import BLOCKS_IN_FLIGHT
from sfdist.training.plan import Plan
from sfdist.training.recording import Recorder
from sfdist.training.saved_run import SavedRun
from sfdist.training.trainer import Trainer

FORK = "env.id=toys:Fork-v0"


def settings(path, *more):
    shared = (each for each in runs.SMALL if not each.startswith(("env.", "total_steps")))
    return sfdist.load_config(None, *shared, f"data.path={path}", "total_updates=400", *more)


def train(path, run_dir, *more):
    return sfdist.train(settings(path, f"run_dir={run_dir}", *more)).summary


def latest_evaluation(run_dir):
    return json.loads(max(run_dir.glob("evaluate/*.json")).read_text())


@pytest.fixture(scope="module")
def fork_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "fork é"
    assert main(["collect", f"out={folder}", "steps=6e2", FORK]) == 0
    return folder


def test_minari_opens_what_was_collected(fork_data):
    opened = minari.MinariDataset(fork_data / "data")
    assert opened.total_steps == 600
    for episode in opened:
        cells = episode.observations
        assert cells[0] == 0
        assert np.array_equal(np.diff(cells), 2 * episode.actions - 15)
        assert np.array_equal(episode.rewards, np.c_[cells[1:] == -2, cells[1:] == 2])
        assert np.array_equal(episode.terminations, abs(cells[1:]) == 2)
        assert episode.terminations[-1] or episode.truncations[-1]


def test_an_agent_collects_its_own_task(fork_run, tmp_path):
    task = "tasks.kind=fixed", "tasks.fixed=[[0, 1]]"
    collect(str(fork_run.run_dir), [f"out={tmp_path}", "steps=7", *task])
    cells = [each.observations.tolist() for each in minari.MinariDataset(tmp_path / "data")]
    assert cells == [[0, 1, 2]] * 3 + [[0, 1]]
    with pytest.raises(InputError, match="holds data already"):
        collect(None, [f"out={tmp_path}", "steps=7", FORK])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "both are needed"),
        (["steps=5", "gamma=1"], "no effect"),
        (["steps=5", "epsilon=1"], "no run"),
    ],
)
def test_collect_refuses_what_it_would_ignore(words, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        collect(None, [f"out={tmp_path}/a", *words])
    assert not list(tmp_path.iterdir())


def test_with_no_environment_psi_is_exact_and_errors_are_held_out(fork_data, tmp_path, capsys):
    summary = train(
        fork_data, tmp_path, "evaluation.every_steps=100", "checkpoint.agent_every_steps=200"
    )
    assert "learns from 570 steps, and holds out 30." in capsys.readouterr().out
    assert (summary["env_steps"], summary["updates"]) == (0, 400)
    assert summary["held_out/vector_loss"] < 0.05
    psi = sfdist.load(tmp_path).successor_features(0, [-1, 2])
    assert psi == pytest.approx(np.array([[0, 0.125], [0, 0.5]]), abs=0.05)
    rows = runs.rows(tmp_path)
    assert [row["snapshot_steps"] for row in rows if "snapshot_steps" in row] == [
        128,
        224,
        320,
        400,
    ]
    assert {name for row in rows for name in row} <= set(METRICS["train"])
    assert sfdist.load(tmp_path, step=200).env_steps == 224
    assert not list(tmp_path.glob("checkpoints/**/replay-*"))  # the data is read again
    assert (study := Study.of_folder(tmp_path)).runs[0].status is Status.FINISHED
    assert "at 400 of 400 updates" in write_report(study).read_text()

    with pytest.raises(InputError, match=r"env\.id: is needed"):
        sfdist.evaluate(tmp_path)
    with pytest.raises(InputError, match="differs from the training environment"):
        sfdist.evaluate(tmp_path, "env.id=deep-sea-treasure-v0")
    sfdist.evaluate(tmp_path, FORK, "evaluation.tasks=[[1, 0], [0, 1]]")
    assert latest_evaluation(tmp_path)["eval/score"] == 1


@pytest.mark.parametrize(
    "more",
    [
        [],
        ["features.kind=fb", "features.dim=4"],
        *runs.slow(["network.memory=gru"]),
    ],
)
def test_a_stopped_run_ends_as_an_undisturbed_one_though_its_data_moved(
    more, fork_data, tmp_path, monkeypatch
):
    more, learned = (*more, "total_updates=128"), Recorder.learned

    def stop_halfway(self, report):
        learned(self, report)
        if self.progress.updates >= 64:
            signal.raise_signal(signal.SIGTERM)

    train(fork_data, tmp_path / "a", *more)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Recorder, "learned", stop_halfway)
        train(fork_data, tmp_path / "b", *more)
    train(shutil.copytree(fork_data, tmp_path / "moved"), tmp_path / "b", *more)
    a, b = (max(tmp_path.glob(f"{name}/checkpoints/*/agent.safetensors")) for name in "ab")
    assert a.read_bytes() == b.read_bytes()


@pytest.mark.slow
def test_a_run_may_grow_but_keeps_its_data(fork_data, tmp_path):
    train(fork_data, run_dir := tmp_path / "run", FORK, "total_updates=40")
    collect(None, [f"out={tmp_path}/other", "steps=600", FORK, "seed=1"])
    with pytest.raises(InputError, match=r"data\.path: .* differs"):
        train(tmp_path / "other", run_dir, FORK, "total_updates=40")
    longer = sfdist.load_config(None, f"run_dir={run_dir}", "total_updates=400")
    assert abs(sfdist.train(longer).summary["eval/value_gap"]) < 0.02
    updates = [row["updates"] for row in runs.rows(run_dir)]
    assert updates == sorted(updates)


@pytest.mark.parametrize("lengths", [[20, 2000], [2000, 20], [2020], [101] * 20, [1, 2, 98] * 20])
def test_a_twentieth_of_the_steps_is_held_out_and_each_other_is_in_one_shard(lengths, tmp_path):
    path = stored.write_flat(tmp_path / "a.npz", stored.d4rl_arrays(stored.episodes(lengths)))
    shards = 1 + 2 * (len(lengths) > 2)
    config = settings(path, "features.kind=reward", "collectors.count=1", f"replay.shards={shards}")
    plan = Plan.check(config)
    held_out = offline.held_out(config, plan.data)
    parts = [offline.shard(config, plan.data, index) for index in range(shards)]
    assert held_out.steps == 101
    assert (sum(each.fates > 0 for each in (*parts, held_out)) == 1).all()
    assert [len(plan.shard(index)) for index in range(shards)] == [each.steps for each in parts]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ([], "size 1, but features.kind=given needs a vector"),
        (["features.kind=fb", "evaluation.goals=all"], "evaluation.goals: needs an env.id"),
        (["features.kind=fb", "env.cumulants=info:a"], "env.cumulants: needs an env.id"),
        (["baseline=uvfa"], "collects its own steps"),
        (["env.action_mask=info:a"], "hold no masks"),
        (["data.path=null"], "total_updates: is for a run on a data set"),
    ],
)
def test_keys_that_cannot_act_are_refused(more, cause, tmp_path):
    path = stored.write_flat(tmp_path / "a.npz", stored.d4rl_arrays(stored.episodes([3, 4])))
    with pytest.raises(InputError, match=cause):
        Plan.check(settings(path, *more))


def test_shuffled_rows_are_refused_only_where_their_order_matters(tmp_path):
    arrays = stored.d4rl_arrays(stored.episodes([9, 9]))
    path = stored.write_flat(tmp_path / "a.npz", {k: v[::-1] for k, v in arrays.items()})
    assert len(Plan.check(settings(path, "features.kind=fb")).data.lengths) == 18
    with pytest.raises(InputError, match="needs steps in their order"):
        Plan.check(settings(path, "features.kind=hilp"))


def one_step_episodes(path, actions, rewards):
    count = len(actions)
    arrays = dict.fromkeys(("observations", "next_observations"), np.zeros((count, 1)))
    arrays |= {"actions": actions, "rewards": rewards, "terminals": np.ones(count)}
    return stored.write_flat(path, arrays)


@pytest.mark.slow
def test_a_rare_action_is_left_out_unless_the_key_allows_it(tmp_path):
    actions = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [700, 297, 3]))
    path = one_step_episodes(tmp_path / "a.npz", actions, np.c_[actions, -actions])
    for support, best in ((0, 2), (0.3, 1), (0.9, 0)):
        train(path, tmp_path / str(support), f"data.support={support}", "total_updates=600")
        assert sfdist.load(tmp_path / str(support)).act([0], [1, 0]) == best


def test_an_action_that_was_tried_often_is_allowed_however_likely_another_was(tmp_path):
    actions = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [9500, 497, 3]))
    path = one_step_episodes(tmp_path / "a.npz", actions, np.c_[actions, -actions])
    train(path, tmp_path / "run", "total_updates=600")
    assert sfdist.load(tmp_path / "run").act([0], [1, 0]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("entries", [1, 2])
def test_the_gap_between_two_ways_of_acting_is_not_supported(tmp_path, entries):
    """All entries of an action have one sign and a size of 0.6 to 1, and the smallest pay most."""
    rng = np.random.default_rng(0)
    actions = rng.choice([-1, 1], (4000, 1), p=[0.8, 0.2]) * rng.uniform(0.6, 1, (4000, entries))
    rewards = np.c_[-np.abs(actions).sum(1), actions[:, 0]]
    train(
        one_step_episodes(tmp_path / "a.npz", actions, rewards),
        tmp_path / "run",
        "total_updates=600",
    )
    smallest, largest = (sfdist.load(tmp_path / "run").act([0], w) for w in np.eye(2))
    assert np.abs(smallest).min() > 0.55
    assert abs(np.sign(smallest).sum()) == entries
    assert largest[0] > 0.75


@pytest.mark.slow
def test_continuous_actions_stay_within_the_likelihood_that_the_key_names(tmp_path):
    actions = np.append([-2, 2], np.random.default_rng(0).normal(0.5, 0.2, 4000))
    path = one_step_episodes(tmp_path / "a.npz", actions, np.c_[actions, -actions])
    train(path, tmp_path / "run", f"data.support={np.exp(-2)}", "total_updates=600")
    agent = sfdist.load(tmp_path / "run")
    found = [agent.act([0], w)[0] for w in np.eye(2)]
    assert found == pytest.approx([0.5 + 2 * 0.2, 0.5 - 2 * 0.2], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [[FORK, "tasks.kind=simplex"], ["features.kind=fb", "features.dim=5"]]
)
def test_on_ray_the_data_is_spread_over_shards_and_goes_on_in_one_process(
    more, fork_data, tmp_path
):
    summary = train(fork_data, tmp_path, *more, "collectors.count=1", "replay.shards=2")
    assert (summary["env_steps"], summary["updates"], summary["snapshot_steps"]) == (0, 400, 400)
    assert summary["eval/score"] > 0.95 if FORK in more else summary["held_out/explained"] > 0.9
    assert SavedRun.latest(tmp_path).shards == 2
    assert train(fork_data, tmp_path, *more, "total_updates=500")["updates"] == 500


def test_weights_are_copied_out_only_for_the_agents_that_are_kept(fork_data, tmp_path, monkeypatch):
    snapshot, ages = Trainer.snapshot, []
    monkeypatch.setattr(
        Trainer, "snapshot", lambda self, age: ages.append(age) or snapshot(self, age)
    )
    train(fork_data, tmp_path, "checkpoint.agent_every_steps=150")
    assert ages == [160, 320, 400]
    assert [sfdist.load(tmp_path, step).env_steps for step in (150, 300)] == [160, 320]


@pytest.mark.slow
def test_on_ray_few_blocks_publish_and_kept_agents_are_those_of_one_process(
    fork_data, tmp_path, monkeypatch
):
    learn, published = LearnerGroup.train, []

    def noting(self, updates, parts, publishes, then):
        published.extend([self._pool.pacer.clock] * publishes)
        learn(self, updates, parts, publishes, then)

    monkeypatch.setattr(LearnerGroup, "train", noting)
    train(fork_data, tmp_path / "here", kept := "checkpoint.agent_every_steps=150")
    train(fork_data, tmp_path / "ray", kept, "collectors.count=1")
    # The block after a wanted one is granted before the driver has that agent.
    assert published == [160, 192, 320, 352]
    for step, age in (150, 160), (300, 320):
        here, on_ray = (read_agent(tmp_path / name, step)[1] for name in ("here", "ray"))
        assert on_ray.env_steps == age
        np.testing.assert_equal(on_ray.weights, here.weights)


@pytest.mark.slow
def test_on_ray_nothing_is_published_for_an_evaluator_that_is_busy(
    fork_data, tmp_path, monkeypatch
):
    learn, evaluate, counts = LearnerGroup.train, RemoteEvaluator.evaluate, Counter()

    def noting_block(self, updates, parts, publishes, then):
        counts["published"] += publishes
        learn(self, updates, parts, publishes, then)

    def noting_evaluation(self, *arguments):
        counts["evaluated"] += 1
        evaluate(self, *arguments)

    monkeypatch.setattr(LearnerGroup, "train", noting_block)
    monkeypatch.setattr(RemoteEvaluator, "evaluate", noting_evaluation)
    start = Driver.start  # and wait for the evaluator, or the run might end before that is ready
    monkeypatch.setattr(
        Driver, "start", lambda self, at: start(self, at) or self._calls.settle_all()
    )
    often = "evaluation.every_steps=320", "total_updates=1600"
    train(fork_data, tmp_path, "collectors.count=1", *often)
    assert counts["evaluated"] > 1
    assert counts["published"] <= BLOCKS_IN_FLIGHT * counts["evaluated"]


@pytest.mark.slow
def test_the_sweep_over_kinds_runs_on_one_data_set(tmp_path):
    collect("four-rooms-grid", [f"out={tmp_path}/grid", "steps=600"])
    tiny = f"data.path={tmp_path}/grid", "total_updates=40", "evaluation.goals=[3]", "seeds=[0]"
    tiny += "network.hidden=[16]", "features.dim=4", "learner.batch_size=32"
    tiny += ("parameters.features.kind.values=[fb, random]",)
    words = "sweep", str(runs.ROOT / "configs/sweeps/zero-shot.yaml"), f"run_dir={tmp_path}/sweep"
    assert main([*words, *tiny, "wandb.mode=disabled"]) == 0
    study = Study.of_folder(tmp_path / "sweep")
    assert [run.status for run in study.runs] == [Status.FINISHED] * 2
    assert study.metric[0] == "eval/score"


def test_only_routes_have_a_forecast_when_psi_has_a_discount_of_its_own(tmp_path):
    collect("four-rooms-grid", [f"out={tmp_path}/data", "steps=600"])
    grid = "env.id=sfdist/FourRoomsGrid-v0", "evaluation.goals=all", "evaluation.episodes=1"
    grid += "gamma=0.95", "learner.psi_gamma=0.85", "gpi.candidates=routes"
    own = f"data.path={tmp_path}/data", "features.kind=random", "features.dim=4", "total_updates=40"
    config = runs.small(*own, *grid, "env.max_episode_steps=3", f"run_dir={tmp_path}/run")
    summary = sfdist.train(config).summary
    assert "eval/value_gap" in summary
    assert "eval/task/value_gap" not in summary
    rows = summary["tasks"]
    assert all((r["predicted_value"] is None) == (r["candidates"] != "routes") for r in rows)


@pytest.mark.parametrize("setting", ["learner.psi_gamma=0.8", "gpi.candidates=routes"])
def test_keys_for_reward_free_features_are_refused_with_others(setting):
    with pytest.raises(InputError, match=f"{setting.partition('=')[0]}: .*reward"):
        runs.plan(setting)


@pytest.mark.slow
def test_a_continuous_goal_is_reached_by_routes_from_a_data_set(tmp_path):
    rng = np.random.default_rng(0)
    place, action = rng.uniform(-1, 1, (2, 4000, 1))
    arrays = {"observations": place, "actions": action, "terminals": np.zeros(4000)}
    path = stored.write_flat(
        tmp_path / "a.npz",
        arrays
        | {"next_observations": (place + 0.1 * action).clip(-1, 1)}
        | {"rewards": np.zeros(4000)},
    )
    train(
        path,
        tmp_path / "run",
        "features.kind=random",
        "features.dim=6",
        "gpi.candidates=routes",
        "gamma=0.9",
        "total_updates=1000",
    )
    agent = sfdist.load(tmp_path / "run")
    goals = np.r_[np.linspace(-0.8, -0.4, 5), np.linspace(0.4, 0.8, 5)][:, None]
    w, places = [agent.goal_task(goal) for goal in goals], -goals
    for _ in range(30):
        places = (places + 0.1 * agent.act_batch(places, w)).clip(-1, 1)
    assert np.abs(places - goals).mean() < 0.6  # from 1.2
