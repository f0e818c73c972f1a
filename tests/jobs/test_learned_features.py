"""Whole runs with learned features: inference, `sfdist evaluate` and transfer."""

import json
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import runs

import sfdist
from sfdist import cli
from sfdist.agent.saved import read_agent
from sfdist.evaluation.tasks import WeightedTask
from sfdist.training.saved_run import read_labelled

FORK_STEPS = [(s, a, s + 2 * a - 15) for s in (-1, 0, 1) for a in (7, 8)]
RING = ("env.id=toys:Ring-v0", "gamma=0.8", "evaluation.goals=all", "features.dim=16")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    results = {}

    def train(kind):
        if kind not in results:
            settings = ("tasks.kind=simplex",) if kind in ("reward", "model") else RING
            run_dir = tmp_path_factory.mktemp(kind)
            config = runs.small(f"features.kind={kind}", *settings, f"run_dir={run_dir}")
            config.total_steps = 2400 if kind in ("reward", "model") else 400
            results[kind] = sfdist.train(config)
        return results[kind]

    return train


def evaluate(result, tmp_path, *settings):
    run_dir = shutil.copytree(result.run_dir, tmp_path / "copy")
    assert cli.main(["evaluate", str(run_dir), *settings]) == 0
    return json.loads(next((run_dir / "evaluate").iterdir()).read_text())


@pytest.mark.parametrize("kind", ["reward", "model"])
def test_rewards_alone_give_the_optimum(trained, kind):
    assert trained(kind).summary["eval/score"] == pytest.approx(1)
    assert trained(kind).summary["eval/explained"] > 0.95


@pytest.mark.parametrize("kind", ["hilp", "random"])
def test_neither_routes_nor_a_discount_of_psi_changes_another_setting(kind):
    plain = runs.plan(*RING, f"features.kind={kind}")
    other = runs.plan(
        *RING, f"features.kind={kind}", "learner.psi_gamma=0.3", "gpi.candidates=routes"
    )
    assert plain.spec.discount == plain.config.gamma
    assert other.spec.discount == 0.3
    assert (other.spec.settings, other.schedule) == (plain.spec.settings, plain.schedule)
    assert other.config.learner.model_copy(update={"psi_gamma": 1}).model_dump() == (
        plain.config.learner.model_dump()
    )


@pytest.mark.parametrize("kind", ["reward", "model", "hilp"])
def test_an_agent_from_disk_infers_and_acts_as_the_trained_one_did(trained, kind):
    result = trained(kind)
    agent, config = sfdist.load(result.run_dir), sfdist.load_config(result.run_dir / "config.yaml")
    env, suite = gym.make(config.env.id, disable_env_checker=True), runs.Plan.check(config).suite
    rows = read_labelled(result.run_dir, 5000)
    steps = {"obs": rows.obs["leaf0"], "next_obs": rows.next_obs["leaf0"]}
    steps["action"] = rows.action + env.action_space.start
    for row in [row for row in result.summary["tasks"] if row["candidates"] == "trusted"][:3]:
        index, earned = row["index"], 0
        w = agent.infer_task(**steps, reward=suite.tasks[index].rewards(rows))
        np.testing.assert_allclose(w, row["w"], atol=1e-6)
        for episode in range(2):
            obs, _ = env.reset(seed=suite.reset_seed(index, episode))
            for t in range(12):
                obs, cumulants, terminated, _, _ = env.step(agent.act(obs, w))
                reward = obs == index if config.evaluation.goals else np.dot(row["task"], cumulants)
                earned += config.gamma**t * reward / 2
                if terminated:
                    break
        assert earned == pytest.approx(row["return"])


def test_evaluation_knows_a_task_only_by_its_rewards(trained):
    """With the labelled steps' cumulants swapped, the agent is misled into the other task."""
    run_dir = trained("reward").run_dir
    spec, snapshot = read_agent(run_dir)
    suite = replace(runs.plan("features.kind=reward").suite, tasks=[WeightedTask(np.eye(2)[0])])
    rows = read_labelled(run_dir, 5000)
    misled = replace(rows, cumulants=rows.cumulants[:, [1, 0]])
    found = [suite.attempts(snapshot.to_model(spec), each)[0].w for each in (rows, misled)]
    assert [w.argmax() for w in found] == [0, 1]


def test_evaluate_repeats_the_final_evaluation(trained, tmp_path):
    assert evaluate(trained("model"), tmp_path)["tasks"] == trained("model").summary["tasks"]


@pytest.mark.parametrize("kind", ["given", "reward"])
@pytest.mark.slow
def test_evaluate_takes_a_reward_function(trained, fork_run, kind, tmp_path):
    result = fork_run if kind == "given" else trained(kind)
    found = evaluate(result, tmp_path, "evaluation.reward=toys:left_end")
    assert (found["eval/return"], found["tasks"][0]["task"]) == (0.5 * 3, "toys:left_end")


def test_evaluate_takes_a_file_of_steps(trained, tmp_path):
    obs, action, next_obs = np.array(FORK_STEPS).T
    np.savez(tmp_path / "é", obs=obs, action=action, next_obs=next_obs, reward=3 * (next_obs == 2))
    found = evaluate(trained("reward"), tmp_path, f"evaluation.transitions={tmp_path}/é.npz")
    assert found["eval/return"] == pytest.approx(0.5 * 3, abs=0.15)


@pytest.mark.slow
def test_a_changed_environment_is_labelled_afresh(trained, tmp_path):
    found = evaluate(trained("reward"), tmp_path, "env.id=toys:MirroredFork-v0")
    assert found["eval/score"] == pytest.approx(1)


def test_a_task_that_no_step_rewards_is_warned_of(trained, tmp_path, capsys):
    assert evaluate(trained("reward"), tmp_path, "evaluation.reward=toys:nothing")["warnings"]
    assert "every reward is zero" in capsys.readouterr().out


@pytest.mark.parametrize(("kind", "frozen"), [("reward", False), ("model", True)])
@pytest.mark.slow
def test_features_transfer_to_other_rewards(trained, kind, frozen, tmp_path):
    source = shutil.copytree(trained(kind).run_dir, tmp_path / "source")
    settings = ["env.id=toys:MirroredFork-v0", "tasks.kind=simplex", "total_steps=4000"]
    settings += [f"features.source={source}", *["features.freeze_after_steps=0"] * frozen]
    result = sfdist.train(runs.small(*settings, f"run_dir={tmp_path}/run"))
    shutil.rmtree(source)
    old, new = sfdist.load(trained(kind).run_dir), sfdist.load(result.run_dir)
    kept = (
        [agent.state_features(1) if kind == "model" else agent.features(1, 8, 2)]
        for agent in (old, new)
    )
    assert np.array_equal(*kept) == frozen
    assert result.summary["eval/score"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env.id=toys:Ring-v0", "differs from the environment of .* in observation_space"),
        ("features.kind=hilp", "features.kind: must be reward"),
        ("features.dim=7", "features.dim: must be 2"),
        ("network.hidden=[8]", r"network.hidden: must be \[32, 32\]"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(trained, setting, message):
    with pytest.raises(sfdist.SfdistError, match=message):
        runs.plan(f"features.source={trained('reward').run_dir}", setting)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["MountainCar-v0", "FrozenLake-v1"])
def test_a_scalar_reward_is_the_test_task(env_id, tmp_path):
    settings = (f"env.id={env_id}", "env.max_episode_steps=10", "total_steps=300")
    result = sfdist.train(runs.small(*settings, "features.kind=hilp", f"run_dir={tmp_path}"))
    assert [row["task"] for row in result.summary["tasks"]] == 2 * [[1]]


@pytest.mark.slow
def test_the_same_seed_gives_the_same_weights(trained, tmp_path):
    first = trained("model").run_dir
    sfdist.train(sfdist.load_config(first / "config.yaml", f"run_dir={tmp_path}"))
    ours, theirs = (read_agent(run_dir)[1].weights for run_dir in (first, tmp_path))
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


@pytest.mark.parametrize("name", ["reward", "model", "laplacian", "hilp", "transferred"])
def test_a_checkpoint_of_format_1_opens(name):
    folder = runs.ROOT / "tests/fixtures/format-1-learned" / name
    agent, expected = sfdist.load(folder), json.loads((folder / "expected.json").read_text())
    np.testing.assert_allclose(agent.features(1, 8, 2), expected["phi"], rtol=1e-3, atol=1e-3)
    psi = agent.successor_features(1, np.ones(agent.dim))
    np.testing.assert_allclose(psi, expected["psi"], atol=1e-4)


def test_a_broken_reward_function_is_met_before_training():
    with pytest.raises(sfdist.SfdistError, match="missing 2 required positional arguments"):
        runs.plan("evaluation.reward=toys:movement")


@pytest.mark.slow
def test_features_that_never_see_a_reward_are_warned_of(tmp_path, capsys):
    settings = ("env.id=toys:Ring-v0", "features.kind=reward", "total_steps=300")
    sfdist.train(runs.small(*settings, f"run_dir={tmp_path}"))
    assert capsys.readouterr().out.count("Warning: no step has been rewarded") == 1
    sfdist.train(runs.small(*settings, "env.id=hidden:Lamp-v0", f"run_dir={tmp_path}/paid"))
    assert "no step has been rewarded" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_scalar_reward_is_learned_in_its_own_units(tmp_path):
    settings = ("env.id=toys:Wage-v0", f"run_dir={tmp_path}")
    with pytest.raises(sfdist.SfdistError, match=r"features\.kind=reward"):
        sfdist.train(runs.small(*settings))
    sfdist.train(runs.small(*settings, "features.kind=reward", "total_steps=3000"))
    agent = sfdist.load(tmp_path)
    assert (agent.dim, set(agent.training_tasks[:, 0])) == (1, {1})
    assert agent.act(0, [1]) == 8
    assert agent.predicted_returns(0, [1]) == pytest.approx([20], rel=0.1)
