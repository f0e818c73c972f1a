"""The benchmarks' own tasks, against dm_control and OGBench themselves."""

import gymnasium as gym
import numpy as np
import pytest
import runs

import sfdist
from sfdist.base.errors import InputError
from sfdist.envs.control_suite import ControlSuite, _suite
from sfdist.training.saved_run import read_labelled

TINY = "collectors.count=0", "wandb.mode=disabled", "network.hidden=[16]", "evaluation.episodes=1"


def test_the_walker_is_dm_controls_own():
    ours, rng = ControlSuite(), np.random.default_rng(0)
    ours.reset(seed=0)
    theirs = [_suite().load("walker", task) for task in ("stand", "walk", "run")]
    for env in theirs:
        env.reset()
        with env.physics.reset_context():
            env.physics.set_state(ours._env.physics.get_state())
    for action in rng.uniform(-1, 1, (20, 6)):
        obs, rewards, *_ = ours.step(action)
        steps = [env.step(action) for env in theirs]
        np.testing.assert_allclose(obs, np.hstack([*steps[0].observation.values()]), atol=1e-4)
        turning = np.clip(theirs[0].physics.named.data.subtree_angmom["torso"][1] / 5, 0, 1)
        flip = steps[0].reward * (5 * turning + 1) / 6
        np.testing.assert_allclose(rewards, [*(step.reward for step in steps), flip], atol=1e-5)


def test_tasks_that_differ_in_more_than_their_rewards_are_not_played_together():
    assert ControlSuite("reacher").task_names == ["easy"]
    assert ControlSuite("cartpole", ["swingup", "swingup_sparse"]).reward_space.shape == (2,)
    with pytest.raises(ValueError, match="only balance share"):
        ControlSuite("cartpole", ["balance", "swingup"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("domain", "names"), [("walker", ["stand", "walk", "run", "flip"]), ("cheetah", ["run"])]
)
def test_the_preset_names_the_domains_tasks(tmp_path, capsys, domain, names):
    own = "total_steps=200", "collectors.envs=2", "env.max_episode_steps=5", "wandb.video=false"
    own += f"env.kwargs.domain={domain}", "evaluation.labelled_steps=200", f"run_dir={tmp_path}"
    rows = sfdist.train(sfdist.load_config("walker", *TINY, *own)).summary["tasks"]
    assert [row["name"] for row in rows] == names
    assert [row["task"] for row in rows] == np.eye(len(names)).tolist()
    assert f"\n  {names[-1]} " in capsys.readouterr().out


@pytest.mark.slow
def test_exorls_physics_gives_the_rewards_of_every_task(tmp_path):
    env, paid, rng = ControlSuite(), {}, np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for index in range(3):
        obs, physics = [env.reset(seed=index)[0]], [env._env.physics.get_state()]
        for action in (actions := rng.uniform(-1, 1, (21, 6)).astype(np.float32))[1:]:
            seen, rewards, *_ = env.step(action)
            paid[seen.tobytes()] = rewards
            obs, physics = [*obs, seen], [*physics, env._env.physics.get_state()]
        rest = {"reward": np.zeros((21, 1)), "discount": np.ones((21, 1)), "physics": physics}
        np.savez(tmp_path / f"data/episode_{index}_20.npz", observation=obs, action=actions, **rest)
    own = f"data.path={tmp_path}/data", "total_updates=8", "env.max_episode_steps=20"
    own += "evaluation.labelled_steps=100", "wandb.video=false", f"run_dir={tmp_path}/run"
    sfdist.train(sfdist.load_config("walker", *TINY, *own))
    steps = read_labelled(tmp_path / "run", 100)
    wanted = [paid[each.tobytes()] for each in steps.next_obs]
    np.testing.assert_allclose(steps.cumulants, wanted, atol=1e-5)


class Posed(gym.Env):
    """As OGBench poses tasks. From cell 2 of a row, the last goal is too far for three steps."""

    observation_space, action_space = gym.spaces.Discrete(8), gym.spaces.Discrete(2)
    num_tasks = 3
    task_infos = tuple({"task_name": f"to {goal}", "goal": goal} for goal in (0, 5, 7))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._goal = self.task_infos[options["task_id"] - 1]["goal"] if options else None
        self._cell = 2 if options else int(self.np_random.integers(8))
        return self._cell, {"goal": self._goal}

    def step(self, action):
        self._cell = min(max(self._cell + 2 * int(action) - 1, 0), 7)
        arrived = self._cell == self._goal
        return self._cell, float(arrived), arrived, False, {"success": float(arrived)}


@pytest.mark.slow
def test_an_environments_own_goals_give_a_success_rate(tmp_path):
    own = f"env.id={__name__}:Posed", "env.max_episode_steps=3", "features.kind=random"
    summary = sfdist.train(runs.small(*own, "features.dim=16", f"run_dir={tmp_path}")).summary
    rows = [row for row in summary["tasks"] if row["candidates"] == "trusted"]
    assert [(row["task"], row["success_rate"]) for row in rows] == [
        ("to 0", 1),
        ("to 5", 1),
        ("to 7", 0),
    ]
    assert summary["eval/success_rate"] == pytest.approx(2 / 3)


@pytest.mark.slow
def test_ogbenchs_point_maze_is_played_with_its_five_tasks(tmp_path):
    import ogbench_maze

    ogbench_maze.write_data(tmp_path / "a.npz", episodes=10, seed=0)
    own = f"data.path={tmp_path}/a.npz", "env.id=ogbench:pointmaze-medium-v0", "total_updates=8"
    own += "features.kind=hilp", f"run_dir={tmp_path}/run", "wandb.video=false"
    summary = sfdist.train(sfdist.load_config(None, *TINY, *own)).summary
    assert [row["task"] for row in summary["tasks"]] == [f"task{n}" for n in range(1, 6)]
    assert summary["eval/success_rate"] == summary["eval/undiscounted_return"]


def test_a_reward_function_is_called_on_the_steps_that_were_saved(tmp_path):
    own = "evaluation.labelled_steps=300", "checkpoint.agent_every_steps=1000"
    sfdist.train(runs.small(*own, "env.id=toys:Counter-v0", f"run_dir={tmp_path}"))
    for agent in sfdist.load(tmp_path), sfdist.load(tmp_path, step=1000):
        calls = []

        def reward(obs, action, next_obs, calls=calls):
            calls.append(next_obs - obs)
            return 2 * next_obs[1]

        assert agent.infer_task(reward=reward) == pytest.approx([2, 0], abs=1e-4)
        assert np.array(calls).tolist() == [[0, 1]] * 300
    with pytest.raises(InputError, match="reward must return one finite number"):
        agent.infer_task(reward=lambda *step: [1, 2])
    with pytest.raises(InputError, match="give no others"):
        agent.infer_task(reward=reward, next_obs=[[0, 1]])
