import random

import gymnasium as gym
import numpy as np
import pytest
import runs
import torch

import sfdist
from sfdist.evaluation import player
from sfdist.rllib.evaluator import RLlibEvaluator


def evaluate(plan, final=True):
    evaluator = RLlibEvaluator(plan.spec, plan.factory, plan.suite)
    evaluator.evaluate(runs.random_snapshot(plan.spec, seed=9), final=False)  # must leave no trace
    return evaluator.evaluate(runs.random_snapshot(plan.spec), final)


@pytest.mark.parametrize(("env_id", "envs"), [("toys:Nested-v0", 4), ("breakable-bottles-v0", 1)])
def test_rllib_returns_equal_a_plain_loop(env_id, envs, monkeypatch):
    monkeypatch.setattr(player, "_MOST_ENVS", envs)
    limits = ("env.max_episode_steps=12", "evaluation.episodes=2", "evaluation.num_tasks=3")
    plan = runs.plan(f"env.id={env_id}", "tasks.kind=simplex", "gamma=0.9", *limits)
    agent = sfdist.Agent(runs.random_snapshot(plan.spec).to_model(plan.spec), 0)
    env = gym.make(env_id, max_episode_steps=12, disable_env_checker=True)
    for choice, played in evaluate(plan).played.items():
        for place in np.ndindex(3, 2):
            task, rewards, done = plan.suite.weights[place[0]], [], False
            obs, _ = env.reset(seed=plan.suite.reset_seed(*place))
            zs = [task] * (choice != "training") + list(agent.training_tasks) * (choice != "task")
            predicted = max((agent.successor_features(obs, z) @ task).max() for z in zs)
            if choice == "trusted":
                predicted = agent.predicted_returns(obs, task) @ task
            while not done:
                obs, reward, terminated, truncated, _ = env.step(agent.act(obs, task, choice))
                rewards.append(task @ reward)
                done = terminated or truncated
            discounted = sum(0.9**t * reward for t, reward in enumerate(rewards))
            assert played.discounted[place] == pytest.approx(discounted, abs=1e-12)
            assert played.cumulants[place] @ task == pytest.approx(discounted, abs=1e-12)
            assert played.undiscounted[place] == pytest.approx(sum(rewards), abs=1e-12)
            assert played.predicted[place] == pytest.approx(predicted, abs=1e-4)


def test_episodes_repeat_and_leave_the_global_generators_alone():
    plan, found = runs.plan("env.id=toys:Nested-v0", "env.kwargs.global_noise=1"), []
    for seed, final in ((1, True), (2, False)):
        draws = []
        for evaluates in (False, True):
            random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
            if evaluates:
                found.append(evaluate(plan, final).played["both"].discounted)
            draws.append((random.random(), np.random.random(), torch.rand(1).item()))
        assert draws[0] == draws[1]
    assert (found[0][:, :2] == found[1]).all()


def test_each_episode_has_pythons_generator_to_itself():
    plan = runs.plan("env.id=toys:Dice-v0", "evaluation.tasks=[[1, 0]]", "evaluation.episodes=60")
    generators = [random.Random(plan.suite.reset_seed(0, episode)) for episode in range(60)]
    expected = [sum(each.random() for _ in range(10)) for each in generators]
    np.testing.assert_allclose(evaluate(plan).played["both"].undiscounted[0], expected)


def test_an_environment_that_fails_in_evaluation_is_reported_once(capfd):
    with pytest.raises(sfdist.SfdistError, match="the gearbox jammed"):
        evaluate(runs.plan("env.id=toys:Faulty-v0", "env.kwargs.fault=raise"))
    assert "gearbox" not in capfd.readouterr().err


def test_the_export_loads_in_a_plain_rllib_program(fork_run, tmp_path):
    program = """
import sys, torch
from pyarrow.fs import LocalFileSystem
from ray.rllib.core.rl_module import RLModule
module = RLModule.from_checkpoint(sys.argv[1], LocalFileSystem())
obs = {"observation": torch.tensor([0, 0]), "w": torch.tensor([[0.0, 5.0], [0.1, 0.0]])}
print(type(module).__name__, module.forward_inference({"obs": obs})["actions"].tolist())
"""
    code, output = runs.python("-c", program, fork_run.run_dir / "rllib", cwd=tmp_path)
    assert (code, output.splitlines()[-1]) == (0, "GPIModule [8, 7]")


def test_helpers_change_no_result_even_if_one_is_lost():
    plan = runs.plan("env.id=orchard:Orchard-v0", "tasks.kind=simplex", "env.max_episode_steps=9")
    snapshot, evaluator, shares = runs.random_snapshot(plan.spec), plan.judge(), []
    alone = evaluator.evaluate(snapshot, final=True).metrics()

    def helper(share):
        shares.append(share.tasks)
        return lambda: plan.player().play_for_another(share)

    evaluator.helpers = [helper, lambda share: lambda: None, helper]
    assert evaluator.evaluate(snapshot, final=True).metrics() == pytest.approx(alone)
    assert shares == [slice(1, None, 4), slice(3, None, 4)]
