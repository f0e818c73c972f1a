"""Runs that begin with another run's agent."""

import shutil

import learners
import numpy as np
import pytest
import runs
import toys

import sfdist
from sfdist.cli import main
from sfdist.config.inheritance import inheriting
from sfdist.config.sweep import Sweep
from sfdist.sweeps.trials import expand
from sfdist.training.plan import Plan
from sfdist.training.saved_run import SavedRun

ONE = "tasks.kind=fixed", "tasks.fixed=[[1, 0]]"
RING = "env.id=toys:Ring-v0", "gamma=0.8", "evaluation.episodes=12", "gpi.candidates=task"


def config(source, *settings):
    return sfdist.load_config(None, f"start_from={source}", "wandb.mode=disabled", *settings)


def child(source, run_dir, *settings):
    return sfdist.train(config(source, f"run_dir={run_dir}", "total_steps=400", *settings))


def test_it_has_the_sources_keys_agent_and_replay_and_leaves_that_as_it_was(fork_run, tmp_path):
    before = runs.contents(fork_run.run_dir)
    summary = child(fork_run.run_dir, tmp_path, *ONE, "learner.learning_rate=1e-9").summary
    assert runs.contents(fork_run.run_dir) == before
    own = sfdist.load_config(tmp_path / "config.yaml")
    assert (own.env.id, own.gamma, own.network.hidden) == ("toys:Fork-v0", 0.5, [32, 32])
    assert (summary["env_steps"], runs.steps_in_replay(tmp_path)) == (400, 4401)
    assert (own.learner.batch_size, summary["updates"]) == (4 * 64, 400 * 16 // 64)
    old, new = (sfdist.load(each) for each in (fork_run.run_dir, tmp_path))
    psi = [agent.successor_features(0, [1, 0]) for agent in (old, new)]
    np.testing.assert_allclose(*psi, atol=0.01)  # the encoder's moments go on
    # It is tested on its one task, and the old steps count as played for that.
    assert {tuple(row["task"]) for row in summary["tasks"]} == {(1, 0)}
    assert summary["eval/return"] == 0.5
    saved = SavedRun.latest(tmp_path).shard(0)
    assert (saved["rows"]["task"][saved["rows_to_next"] > 0] == [1, 0]).all()


def test_its_collectors_follow_the_agent_from_their_first_step(fork_run):
    plan = Plan.check(inheriting(config(fork_run.run_dir, *ONE, "collectors.epsilon=0")))
    assert not plan.collector(0).collect(64)[0].transitions.action.any()  # always to the left


@pytest.mark.slow
@pytest.mark.parametrize("how", ["env.id=toys:MirroredFork-v0", "its code"])
def test_the_replay_of_another_environment_is_left(how, fork_run, tmp_path, monkeypatch, capsys):
    if how == "its code":
        step = toys.Fork.step
        monkeypatch.setattr(toys.Fork, "step", lambda self, action: step(self, 15 - action))
    child(fork_run.run_dir, tmp_path, *[how] * ("=" in how), "total_steps=2000")
    assert runs.steps_in_replay(tmp_path) == 2000
    assert "Its replay is not used, as" in capsys.readouterr().out
    assert sfdist.load(tmp_path).act(0, [1, 0]) == 8


@pytest.mark.slow
def test_it_goes_on_bit_for_bit_once_its_source_is_gone(fork_run, tmp_path, monkeypatch):
    source = shutil.copytree(fork_run.run_dir, tmp_path / "source")
    child(source, tmp_path / "whole", *ONE, "total_steps=1000")

    def stop_halfway(self, steps, fetch):
        if steps > 500:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("sfdist.training.saving.Stop.consider", stop_halfway)
        with pytest.raises(KeyboardInterrupt):
            child(source, tmp_path / "cut", *ONE, "total_steps=1000")
    shutil.rmtree(source)
    child(source, tmp_path / "cut", "total_steps=1000")
    np.testing.assert_equal(*(SavedRun.latest(tmp_path / n).weights for n in ("whole", "cut")))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network.hidden=[8]", "network.hidden: is [32, 32] in"),
        ("features.kind=reward", "features.kind: is given in"),
        ("env.id=toys:Dial-v0", "the spaces must be those of"),
        ("tasks.reward=toys:left_end", "tasks.reward: refines a reward-free agent"),
        ("features.warmup_steps=5", "is for learned features"),
        ("start_from=nowhere", "no such folder"),
    ],
)
def test_what_cannot_change_is_refused(setting, message, fork_run, tmp_path, capsys):
    assert main(["train", f"start_from={fork_run.run_dir}", f"run_dir={tmp_path}/a", setting]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "a").exists()


def test_a_changed_environment_does_not_learn_from_the_old_ones_data(tmp_path):
    assert main(["collect", f"out={tmp_path}/data", "steps=200", "env.id=toys:Fork-v0"]) == 0
    own = f"data.path={tmp_path}/data", "total_updates=4", f"run_dir={tmp_path}/run"
    source, other = sfdist.train(runs.small(*own)).run_dir, "env.id=toys:MirroredFork-v0"
    with pytest.raises(sfdist.SfdistError, match=r"env\.id: differs.*data\.path=null"):
        inheriting(config(source, other))
    assert inheriting(config(source, other, "data.path=null")).data.path is None


def test_a_sweep_goes_on_once_its_source_is_gone(fork_run, tmp_path):
    source = shutil.copytree(fork_run.run_dir, tmp_path / "source")
    given = {"start_from": str(source), "total_steps": 300, "wandb.mode": "disabled"}
    sweep = Sweep(overrides=given, seeds=[1], run_dir=tmp_path / "sweep")
    (trial,) = expand(sweep, "")[1]
    sfdist.train(trial.config)
    shutil.rmtree(source)
    (again,) = expand(sweep, "")[1]
    assert (again.folder, again.total_steps, again.config.gamma) == (trial.folder, 300, 0.5)


_QUICK = "frozen model", "support"


@pytest.mark.parametrize(
    "name",
    [n if n in _QUICK else pytest.param(n, marks=pytest.mark.slow) for n in learners.METHODS],
)
def test_every_method_is_taken_whole_and_learns_on(name, tmp_path):
    settings = learners.settings_of(name, tmp_path)
    short = "total_updates=20" if any("data.path" in s for s in settings) else "total_steps=200"
    source = sfdist.train(runs.small(*settings, short, f"run_dir={tmp_path}/run")).run_dir
    plan, saved = Plan.check(inheriting(config(source))), SavedRun.latest(source)
    learner = plan.learner(plan.shard(0))
    np.testing.assert_equal(learner.model.weights(), saved.weights)
    for name, state in learner.state_dict()["methods"].items():
        own = {key: value for key, value in state.items() if not key.startswith("target")}
        np.testing.assert_equal(
            own, {k: saved.part("learner.npz")["methods"][name][k] for k in own}
        )
    assert np.isfinite(learner.train(4)["learner/value_loss"])


def test_a_head_for_a_new_task_begins_as_the_nearest_ones(tmp_path):
    sfdist.train(runs.small("baseline=per_task", "tasks.kind=fixed", f"run_dir={tmp_path}"))
    plan = Plan.check(inheriting(config(tmp_path, "tasks.kind=fixed", "tasks.fixed=[[1, 5]]")))
    agents = learners.agent_of(plan.learner(plan.shard(0))), sfdist.load(tmp_path)
    np.testing.assert_allclose(*(each.successor_features(0, [0, 1]) for each in agents), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("on_data", [False, True])
def test_a_reward_free_agent_learns_a_reward_that_its_features_cannot_fit(on_data, tmp_path):
    """Two features of twelve cells. With the true reward, every start goes the short way to 5."""
    short, longer = ["total_steps=1000"], ["total_steps=4000"]
    if on_data:
        assert main(["collect", f"out={tmp_path}/data", "steps=2000", RING[0]]) == 0
        short, longer = [f"data.path={tmp_path}/data", "total_updates=200"], ["total_updates=1000"]
    free = "features.kind=laplacian", "features.dim=2", "evaluation.reward=toys:at_cell_5"
    source = sfdist.train(runs.small(*RING, *free, *short, f"run_dir={tmp_path}/free")).run_dir
    own = "tasks.reward=toys:at_cell_5", "learner.learning_rate=5e-3", f"run_dir={tmp_path}/refined"
    agent = sfdist.load(sfdist.train(config(source, *own, *longer)).run_dir)
    cells, w = list(range(11)), agent.infer_task(reward=toys.at_cell_5)
    assert agent.act_batch(cells, w).tolist() == [2] * 5 + [1] + [0] * 5
    assert agent.predicted_returns(5, w) @ w == pytest.approx(1 / (1 - 0.8), rel=0.2)
    old = sfdist.load(source)
    np.testing.assert_equal(*(each.features(cells, [1] * 11, cells) for each in (agent, old)))


@pytest.mark.slow
def test_a_reward_free_actor_is_refined_for_weights_of_the_cumulants(tmp_path):
    """(a - 10)^2 + 3 (a - 14)^2 is least at 13. Features of the state cannot see the action."""
    free = "env.id=toys:Dial-v0", "features.kind=fb", "features.dim=2", "total_steps=300"
    source = sfdist.train(runs.small(*free, f"run_dir={tmp_path}/free")).run_dir
    task = "tasks.kind=fixed", "tasks.fixed=[[1, 3]]"
    summary = child(source, tmp_path / "refined", *task, "total_steps=3000").summary
    assert summary["eval/return"] > -15  # the middle of the dial gives -16, and the best is -12
    optimisers = (
        sfdist.load_config(run / "config.yaml").learner.optimiser
        for run in (source, tmp_path / "refined")
    )
    assert list(optimisers) == ["adam", "soap"]
