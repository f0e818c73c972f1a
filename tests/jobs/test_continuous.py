import gymnasium as gym
import numpy as np
import pytest
import runs
import torch
import toys
from pyarrow.fs import LocalFileSystem
from ray.rllib.core.rl_module import RLModule

import sfdist
from sfdist.agent.model import build_model
from sfdist.data.transitions import Transitions
from sfdist.losses import pessimistic
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.training.plan import Plan

DIAL = "env.id=toys:Dial-v0", "tasks.kind=simplex", "total_steps=4000", "collectors.epsilon=0.6"
LQR = "env.id=sfdist/LinearQuadratic-v0", "tasks.kind=simplex", "env.max_episode_steps=8"


@pytest.fixture(scope="module")
def dial(tmp_path_factory):
    return sfdist.train(runs.small(*DIAL, f"run_dir={tmp_path_factory.mktemp('dial')}"))


def best_setting(w):
    return np.average([10, 14], weights=w)


@pytest.mark.parametrize("w", [[1, 1], [3, 1], [1, 4]])
def test_the_dial_is_set_to_the_weighted_mean(dial, w):
    agent = sfdist.load(dial.run_dir)
    action = agent.act(0, w)
    assert action in toys.Dial.action_space
    assert action.item() == pytest.approx(best_setting(w), abs=0.3)
    earned = -np.square(action.item() - np.array([10, 14]))
    np.testing.assert_allclose(agent.predicted_returns(0, w), earned, atol=0.4)
    np.testing.assert_allclose(agent.successor_features(0, w, action=[[12]]), [-4, -4], atol=0.5)


def test_rllib_and_the_agent_take_the_same_actions(dial):
    agent, rows = sfdist.load(dial.run_dir), dial.summary["tasks"][-6:]
    w = np.array([row["task"] for row in rows])
    actions = agent.act_batch([0] * 6, w)
    module = RLModule.from_checkpoint(dial.run_dir / "rllib", LocalFileSystem())
    obs = {"observation": torch.zeros(6, dtype=torch.long), "w": torch.tensor(w)}
    np.testing.assert_allclose(
        module.forward_inference({"obs": obs})["actions"], actions, rtol=1e-6
    )
    earned = -np.square(actions[:, 0] - [10, 14])
    np.testing.assert_allclose([row["cumulant_returns"] for row in rows], earned, atol=1e-4)


def test_its_front_is_saved_and_drawn(dial, tmp_path):
    assert len(dial.summary["front"]) == dial.summary["eval/cardinality"] > 1
    write_report(Study.of_folder(dial.run_dir))
    assert (dial.run_dir / "report/fronts.svg").exists()
    assert (dial.run_dir / "report/results.csv").read_text().count(",cumulant_returns,") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting", ["baseline=uvfa", "features.kind=reward", "features.kind=model"]
)
def test_other_methods_set_the_dial_too(setting, tmp_path):
    summary = sfdist.train(runs.small(*DIAL, setting, f"run_dir={tmp_path}")).summary
    for row in summary["tasks"][-6:]:
        best = -np.square(best_setting(row["task"]) - np.array([10, 14])) @ row["task"]
        assert row["return"] > best - 0.5


def test_a_goal_of_floats_has_a_tolerance(tmp_path):
    settings = *LQR, "features.kind=hilp", "evaluation.goals=[[0, 0, 0, 0.5]]", "total_steps=400"
    plan = runs.plan(*settings)
    obs = plan.spec.env.observations.pack([[0.04, 0, -0.04, 0.5], [0, 0, 0, 0.56]])
    rows = Transitions.of_steps(obs, np.zeros((2, 2)), obs, np.zeros((2, 4)))
    assert plan.suite.tasks[0].rewards(rows).tolist() == [1, 0]
    agent = sfdist.load(sfdist.train(runs.small(*settings, f"run_dir={tmp_path}")).run_dir)
    action = agent.act(np.zeros(4), agent.goal_task([0, 0, 0, 0.5]))
    assert action in gym.make("sfdist/LinearQuadratic-v0").action_space


def test_a_baseline_that_cannot_apply_says_so():
    with pytest.raises(sfdist.SfdistError, match=r"baseline: per_task .* continuous"):
        runs.plan(*DIAL, "baseline=per_task")


def test_a_run_goes_on_with_no_word_of_the_defaults_for_continuous_actions(tmp_path, capsys):
    for steps in (400, 500):
        sfdist.train(runs.small(*DIAL, f"total_steps={steps}", f"run_dir={tmp_path}"))
    assert "keeps its own" not in (shown := "".join(capsys.readouterr()))
    assert "raised from 400 to 500" in shown


@pytest.mark.slow
def test_a_source_of_features_shares_the_default_network(tmp_path):
    settings = *DIAL, "features.kind=reward", "collectors.count=0", "total_steps=200"
    sfdist.train(sfdist.load_config(None, *settings, "wandb.mode=disabled", f"run_dir={tmp_path}"))
    plan = Plan.check(sfdist.load_config(None, *DIAL, f"features.source={tmp_path}"))
    assert (plan.spec.features.kind, plan.spec.network.hidden) == ("reward", [128, 128])


def test_three_environments_of_four_restart_early():
    rollout, report = runs.plan(*LQR, "gamma=0.5").collector(0).collect(4 * 12)
    ends = rollout.transitions.truncated.reshape(4, 12)
    assert [np.flatnonzero(each).tolist() for each in ends] == [[7], [2, 5, 8, 11], [5, 11], [7]]
    assert (rollout.is_first.reshape(4, 12)[:, 1:] == ends[:, :-1]).all()
    assert (report.episodes, report.length_sum) == (2, 16)


@pytest.mark.parametrize(("slopes", "sign"), [((1, 2), 1), ((-1, -2), -1), ((3, -1), 0)])
def test_the_default_leaves_its_own_action_only_if_both_critics_agree(slopes, sign):
    model = build_model(runs.plan(*DIAL).spec)
    model.act = lambda state, z: z[..., :1]
    model.psi.of_twins = lambda state, z, a: torch.stack([s * a.expand_as(z) for s in slopes])
    w = torch.tensor([[0.6, 0.8]])
    action = model.choose([torch.zeros(1, dtype=torch.long)], w).action
    assert (action - w[:, :1]).sign().item() == sign


@pytest.mark.parametrize(("slope", "leaves"), [(0.1, False), (1, True)])
def test_where_episodes_end_it_leaves_its_own_action_only_for_much(dial, slope, leaves):
    model = sfdist.load(dial.run_dir)._model
    model.psi.scale.fill_(1)
    model.psi.bounded = lambda psi: psi
    model.act = lambda state, z: z[..., :1]
    model.psi.of_twins = lambda state, z, a: slope * a.expand(2, *z.shape)
    choice = model.choose([torch.zeros(1, dtype=torch.long)], torch.tensor([[0.6, 0.8]]))
    assert (choice.candidate.item() > 0) == leaves


def test_pessimism_takes_the_whole_vector_of_the_lower_twin():
    twins, w = torch.tensor([[[1.0, 5]], [[3, 1]]]), torch.tensor([[-1.0, 0]])
    assert pessimistic(twins, w, 1).tolist() == [[3, 1]]
    assert pessimistic(twins, w, 0.5).tolist() == [[2.5, 2]]


@pytest.mark.slow
def test_the_regulator_and_its_psi_are_learned(tmp_path):
    own = "total_steps=4e4", "collectors.count=0", "wandb.mode=disabled", f"run_dir={tmp_path}"
    summary = sfdist.train(sfdist.load_config("lqr", *own, "evaluation.every_steps=1e9")).summary
    assert 0.99 < summary["eval/score"] <= 1
    assert summary["eval/psi_error"] < 0.15


@pytest.mark.slow
def test_the_cheetah_lives_without_a_screen(tmp_path, pictures, capsys):
    short = "total_steps=300", "evaluation.tasks=[[1, 0]]", "env.max_episode_steps=20"
    own = "collectors.count=0", "wandb.mode=offline", f"run_dir={tmp_path}"
    summary = sfdist.train(sfdist.load_config("half-cheetah", *short, *own)).summary
    assert summary["env_steps"] == 300
    assert "Warning: no video" in capsys.readouterr().out or any(tmp_path.rglob("*.gif"))
