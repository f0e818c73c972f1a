"""A figure means what it says, or comes with the reason why it may not."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import runs
import toys

import sfdist
from sfdist.base.errors import InputError, SfdistWarning
from sfdist.config.schema import EnvConfig
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.diagnosis import drowned_tasks
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.training.fingerprint import fingerprint_and_change


class Shop(gym.Env):
    """Action a pays `price` of cumulant a, and a draw of `noise` on top."""

    observation_space, action_space, price = gym.spaces.Discrete(1), gym.spaces.Discrete(2), 1

    def __init__(self, noise=0.0):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        pay = self.price * np.eye(2)[action] + self.noise * self.np_random.normal(size=2)
        return 0, pay, False, False, {}


gym.register("Kiosk-v0", Shop, max_episode_steps=3)
gym.register("Market-v0", Shop, max_episode_steps=20)
KIOSK = "env.id=Kiosk-v0", "total_steps=600"


def train(run_dir, *settings):
    return sfdist.train(runs.small(*KIOSK, f"run_dir={run_dir}", *settings)).summary


@pytest.mark.slow
@pytest.mark.parametrize(("given", "limit"), [(None, 20), (3, 3), (7, 7)])
def test_another_environment_has_its_own_time_limit_unless_the_user_gave_one(
    given, limit, tmp_path
):
    one_task = "evaluation.tasks=[[1, 0]]"
    train(tmp_path, one_task, *[f"env.max_episode_steps={given}"] * bool(given))
    train(tmp_path, one_task, "total_steps=700")
    summary = sfdist.evaluate(tmp_path, "env.id=Market-v0")
    assert summary["eval/undiscounted_return"] == summary["time_limit"] == limit
    again = sfdist.load_config(tmp_path / "config.yaml", "env.id=Market-v0")
    assert again.env.max_episode_steps == given


def test_so_has_one_that_an_older_run_is_played_in():
    path = runs.ROOT / "tests/fixtures/format-2/config.yaml"
    assert sfdist.load_config(path).env.max_episode_steps
    assert sfdist.load_config(path, "env.id=Market-v0").env.max_episode_steps is None


def test_a_run_does_not_go_on_in_an_environment_that_has_changed(tmp_path, monkeypatch):
    train(tmp_path, "env.kwargs.noise=0.1")
    before = runs.contents(tmp_path)
    monkeypatch.setattr(Shop, "price", 10)
    with pytest.raises(InputError, match=r"has changed .* step 1 .* pays differently"):
        train(tmp_path, "total_steps=700")
    assert runs.contents(tmp_path) == before
    assert "has changed" in sfdist.evaluate(tmp_path)["warnings"][0]
    assert "has changed" in train(tmp_path, "total_steps=700", "env.may_change=true")["warnings"][0]


def test_rounding_that_chaos_blows_up_is_no_change():
    class Logistic(Shop):
        start = 0.3

        def reset(self, *, seed=None, options=None):
            self.x = self.start
            return 0, {}

        def step(self, action):
            self.x = 4 * self.x * (1 - self.x)
            return 0, [self.x, 0], False, False, {}

    gym.register("Logistic-v0", Logistic)
    factory = EnvFactory(EnvConfig(id="Logistic-v0"))
    earlier, _ = fingerprint_and_change(factory, None)
    Logistic.start += 1e-15
    assert fingerprint_and_change(factory, earlier) == (earlier, [])
    Logistic.start += 0.01
    with pytest.raises(InputError, match="has changed"):
        fingerprint_and_change(factory, earlier)


@pytest.mark.slow
def test_a_curves_points_are_of_the_same_episodes_and_have_errors(tmp_path):
    noisy = "env.kwargs.noise=1", "tasks.kind=simplex", "evaluation.every_steps=200"
    summary = train(tmp_path, *noisy, "evaluation.episodes=20")
    *early, last = (row for row in runs.rows(tmp_path) if "eval/return" in row)
    assert (len(early), last["eval/return"]) == (2, summary["eval/return"])
    assert all(row["curve/return"] == row["eval/return"] for row in early)
    as_early = sfdist.evaluate(tmp_path, "evaluation.episodes=2")
    for name in "return", "return_stderr", "expected_utility", "expected_utility_stderr":
        assert last[f"curve/{name}"] == as_early[f"eval/{name}"] != last[f"eval/{name}"]
    (run,) = Study.of_folder(tmp_path).runs
    assert run.curve("eval/return")[1].tolist() == [r["curve/return"] for r in (*early, last)]
    assert run.errors("eval/return") == pytest.approx(
        [r["curve/return_stderr"] for r in (*early, last)]
    )


def test_returns_of_a_fitted_reward_say_so_in_the_summary_and_the_report(tmp_path):
    np.savez(tmp_path / "steps.npz", cumulants=np.eye(2), reward=[1, 0])
    summary = train(tmp_path / "run", f"evaluation.transitions={tmp_path}/steps.npz")
    assert any("fitted reward" in note for note in summary["notes"])
    assert "fitted reward" in write_report(Study.of_folder(tmp_path / "run")).read_text()


def test_a_reference_point_says_what_it_leaves_out(fork_run, tmp_path):
    def evaluated(*settings):
        return sfdist.evaluate(run_dir, "evaluation.tasks=[[1, 0], [0, 1]]", *settings)

    run_dir = shutil.copytree(fork_run.run_dir, tmp_path / "run")
    assert not evaluated("evaluation.reference_point=[-1, -1]")["notes"]
    summary = evaluated("evaluation.reference_point=[0.25, -1]")
    assert summary["eval/hypervolume"] == 0.25  # of (0.5, 0) alone, without (0, 0.5)
    assert "leaves out 1 of the front's 2 points" in summary["notes"][0]
    summary = evaluated("evaluation.reference_point=[-1, -1]", "evaluation.tasks=[[1, -1]]")
    assert any("reference_point has no effect" in note for note in summary["notes"])


@pytest.mark.parametrize(
    ("mixing", "noise", "cause"),
    [
        ([[1, 1], [0, 0]], 0, r"cumulants \[0, 1\] keep"),
        ([[1, 0.3], [0, 0]], 0, r"cumulants \[0, 1\] keep"),
        ([[1, 0], [0, 0]], 0, "cumulant 1 is almost always zero"),
        ([[1, 1], [0, 1e-3]], 0.1, r"cumulants \[0, 1\] keep"),
        ([[1, 1], [0, 1e-3]], 0, None),
        ([[1, 0], [0, 1e-9]], 0, None),
        ([[1, 0], [0, 1]], 0.1, None),
    ],
)
def test_steps_that_leave_w_open_are_doubted(mixing, noise, cause, fork_run):
    rng, agent = np.random.default_rng(0), sfdist.load(fork_run.run_dir)
    cumulants = np.float32(rng.random((100, 2)) @ mixing)
    steps = {"cumulants": cumulants, "reward": cumulants @ [-1, 3] + noise * rng.normal(size=100)}
    if cause:
        with pytest.warns(SfdistWarning, match=f"do not determine w, as .*{cause}"):
            agent.infer_task(**steps)
    else:
        assert (fit := agent.fit_task(**steps)).doubt is None
        assert fit.w == pytest.approx([-1, 3], abs=0.1)


def test_a_task_that_turns_on_a_tiny_cumulant_is_named():
    tasks, returns = np.array([[1, 1], [-1, 1], [-1, 0]]), np.array([[2000, 0], [0, 0], [0, 0]])
    assert drowned_tasks(tasks, np.array([20, 0.5]), returns / 100) is None
    assert drowned_tasks(tasks[::2], np.array([2000, 0.5]), returns[::2]) is None
    assert "1 test task(s) avoid cumulant 0" in drowned_tasks(tasks, np.array([2000, 0.5]), returns)


def test_features_of_the_next_state_need_nothing_else_and_their_target_keeps_up(tmp_path):
    own = "env.id=toys:Dial-v0", "features.kind=toys:WithTarget", "features.dim=3"
    agent = sfdist.load(
        sfdist.train(runs.small(*own, "total_steps=600", f"run_dir={tmp_path}")).run_dir
    )
    kind, space = agent._model.features.kind, toys.Dial.observation_space
    moments = [
        dict(each.named_buffers())["0.standardise.mean"] for each in (kind.encoder, kind.target)
    ]
    assert moments[0].any()
    assert moments[0].equal(moments[1])
    space.seed(0)
    states = np.array([space.sample() for _ in range(50)])
    phi = agent.features(next_obs=states)
    assert phi[7] == pytest.approx(agent.features(next_obs=states[7]), rel=1e-4)
    assert agent.features(next_obs=states[:1]).shape == (1, 3)
    assert agent.fit_task(next_obs=states, reward=phi @ [1, 2, 3]).explained > 0.99
