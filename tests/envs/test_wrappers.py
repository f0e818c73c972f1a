"""Environments as researchers have them: wrapped, from a factory, masked, with text in them."""

from functools import partial

import gymnasium as gym
import kit
import numpy as np
import pytest
import runs
import toys
from gymnasium import spaces

import sfdist
from sfdist.base.errors import InputError
from sfdist.config.schema import EnvConfig
from sfdist.envs.factory import EnvFactory
from sfdist.envs.optima import task_optima


def first_cumulants(**settings):
    env = EnvFactory(sfdist.Config(env=settings).env).make()
    env.reset(seed=0)
    return [env.step(1).cumulants.tolist() for _ in range(2)]


def test_wrappers_apply_innermost_first():
    plus, times = ({"id": "toys:Affine", "kwargs": {name: 3}} for name in ("plus", "times"))
    assert first_cumulants(id="toys:Fork-v0", wrappers=[plus, times])[1] == [9, 12]
    assert first_cumulants(id="toys:Fork-v0", wrappers=[times, plus])[1] == [3, 6]


def test_a_run_keeps_its_wrappers_for_evaluation(tmp_path):
    wrappers = "env.wrappers=[{id: toys:Affine, kwargs: {times: 1e1, label: 007}}, toys:Affine]"
    tasks = "evaluation.tasks=[[1, 0]]"
    summary = sfdist.train(runs.small(wrappers, tasks, f"run_dir={tmp_path}")).summary
    assert summary["eval/return"] == 5
    assert sfdist.load_config(tmp_path / "config.yaml").env.wrappers[0].kwargs["label"] == "007"
    sfdist.evaluate(tmp_path)
    assert '"eval/return": 5.0' in next(tmp_path.glob("evaluate/*.json")).read_text()
    with pytest.raises(InputError, match=r"env\.wrappers: was"):
        sfdist.train(runs.small("env.wrappers=[]", tasks, f"run_dir={tmp_path}"))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("env.wrappers=[toys:Missing]", "env.wrappers: cannot import toys:Missing"),
        ("env.wrappers=[{id: toys:Affine, times: 2}]", r"write each as module:Class or \{id"),
        ("env.wrappers=[{id: toys:Affine, kwargs: {tims: 2}}]", "cannot build toys:Affine"),
        ("env.wrappers=[builtins:str]", "must give a gymnasium.Env"),
        ("env.action_mask=legal", "must be info:KEY or obs:KEY"),
        ("env.action_mask=info:legal", r"at step 0 .* is missing"),
        ("env.id=toys:nowhere", "no environment is registered"),
        ("network.psi=torch.nn:Identity", r"must be a subclass of sfdist\.Psi"),
        ("network.memory_steps=4", r"needs network\.memory"),
    ],
)
def test_bad_settings_name_their_cause(setting, cause):
    with pytest.raises(InputError, match=cause):
        runs.plan(setting)


def test_a_factory_gets_the_kwargs_and_keeps_its_own_time_limit():
    factory = EnvFactory(EnvConfig(id="toys:endless_for", kwargs={"steps": 700}))
    assert factory.time_limit == 700
    assert EnvFactory(EnvConfig(id="toys:endless_for", max_episode_steps=3)).time_limit == 3


def test_a_cumulant_function_may_ask_for_the_environment():
    def cell_and_text(obs, action, next_obs, reward, info, env):
        return [env.unwrapped.place[0], len(obs["mission"])]

    plain = first_cumulants(id=kit.Kit)
    assert first_cumulants(id=kit.Kit, cumulants=cell_and_text) == [[x, 2] for x, _ in plain]


def test_two_lambdas_are_told_apart_and_another_program_is_told_why_it_lacks_them(tmp_path):
    configs = [sfdist.Config(env={"cumulants": lambda *step, n=n: [n, 0]}) for n in (1, 2)]
    found = [first_cumulants(id="toys:Fork", cumulants=each.env.cumulants)[0] for each in configs]
    assert found == [[1, 0], [2, 0]]
    with pytest.raises(InputError, match="exists only in the program that gave it"):
        first_cumulants(id="toys:Fork", cumulants="elsewhere:<lambda>#1")


def test_a_run_goes_on_with_an_equal_partial_and_no_other(tmp_path):
    def train(**arguments):
        config = runs.small("total_steps=50", f"run_dir={tmp_path}")
        config.env.cumulants = partial(toys.scaled, **arguments)
        return sfdist.train(config).summary

    assert train(times=1) == train(times=1)
    with pytest.raises(InputError, match=r"env\.cumulants: was"):
        train(times=-100)


def test_a_users_class_is_not_taken_for_the_stock_environment_of_its_name(tmp_path, monkeypatch):
    (tmp_path / "namesake.py").write_text("from toys import Fork as Taxi")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="also the name of Taxi-v3"):
        first_cumulants(id="namesake:Taxi")


def test_a_class_is_not_taken_for_another_registration_of_its_name():
    class Fork(toys.Fork):
        pass

    assert first_cumulants(id=Fork) == [[0, 0], [0, 1]]
    gym.register("Bilinear-v0", toys.Fork)
    with pytest.raises(InputError, match="makes something else"):
        first_cumulants(id=kit.Bilinear)


def test_text_is_left_out_in_one_line_and_act_takes_it(tmp_path, capsys):
    fetch = "env.id=MiniGrid-Fetch-6x6-N2-v0", "env.cumulants=sfdist.envs.minigrid:key_and_ball"
    sfdist.train(
        runs.small(*fetch, "env.max_episode_steps=5", "total_steps=200", f"run_dir={tmp_path}")
    )
    assert "".join(capsys.readouterr()).count("mission (MissionSpace)") == 1
    obs, _ = gym.make("MiniGrid-Fetch-6x6-N2-v0").reset(seed=0)
    assert sfdist.load(tmp_path).act(obs, [1, 0]) in spaces.Discrete(7)


class Cornered(toys.Fork):
    """Nothing is legal from the cell `at`."""

    def __init__(self, at):
        self.at = at

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"legal": [0, 1]}

    def step(self, action):
        assert action == 8
        return *super().step(action)[:4], {"legal": [0, self.cell != self.at]}


def test_a_mask_with_no_action_names_the_step_unless_the_episode_is_over():
    settings = {"id": Cornered, "action_mask": "info:legal"}
    assert first_cumulants(**settings, kwargs={"at": 2})[1] == [0, 1]
    with pytest.raises(InputError, match=r"at step 1 after reset\(seed=0\).* allows no action"):
        EnvFactory(EnvConfig(**settings, kwargs={"at": 1})).first_step()


def test_the_optimum_is_over_the_legal_actions():
    """Unmasked, the worst that a taxi can do is a wrong drop-off at each step."""
    settings = {"id": "Taxi-v3", "max_episode_steps": 1}
    for mask, worst in ((None, 10), ("info:action_mask", 1)):
        factory = EnvFactory(EnvConfig(**settings, action_mask=mask), takes_scalar=True)
        optima = task_optima(factory, 0.9, np.array([[-1.0]]), lambda: [[0]])
        assert optima.values == pytest.approx([worst])
