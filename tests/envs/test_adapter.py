import pytest

from sfdist.base.errors import SfdistError
from sfdist.config.schema import EnvConfig
from sfdist.envs.factory import EnvFactory


def play(actions, **settings):
    env = EnvFactory(EnvConfig(**settings)).make()
    env.reset(seed=42)
    return [env.step(action) for action in actions]


@pytest.mark.parametrize(
    ("env_id", "source", "expected"),
    [
        ("toys:Fork-v0", "reward", [[0, 0], [0, 1]]),
        ("toys:Fork", "reward", [[0, 0], [0, 1]]),
        ("toys:Scalar-v0", "info:parts", [[0, 0], [0, 1]]),
        ("toys:Scalar-v0", "toys:movement", [[1, 8, 0], [1, 8, 1]]),
    ],
)
def test_sources_of_cumulants(env_id, source, expected):
    steps = play([1, 1], id=env_id, cumulants=source)
    assert [step.cumulants.tolist() for step in steps] == expected


def test_an_environment_with_no_time_limit_gets_one():
    assert [step.truncated for step in play([0] * 500, id="toys:Endless-v0")].index(True) == 499


def test_the_time_limit_may_be_raised():
    assert not play([0] * 19, id="toys:OneState-v0", max_episode_steps=20)[-1].truncated


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nan reward", "NaN or infinite reward"),
        ("nan observation", "NaN or infinite observation"),
        ("length", "not a vector of 2"),
        ("shape", "does not fit the space"),
        ("raise", "RuntimeError: the gearbox jammed"),
    ],
)
def test_a_fault_says_where_it_arose(fault, cause):
    with pytest.raises(SfdistError, match=cause) as caught:
        play([0] * 9, id="toys:Faulty-v0", kwargs={"fault": fault})
    assert "toys:Faulty-v0" in str(caught.value)
    assert "at step 6 after reset(seed=42)" in str(caught.value)


def test_quoted_numbers_and_truth_values_reach_an_environment_as_such():
    kwargs = {"is_slippery": "False", "map_name": "8x8"}
    lake = EnvFactory(EnvConfig(id="FrozenLake-v1", kwargs=kwargs)).make().gym_env.unwrapped
    assert (len(lake.P), len(lake.P[0][0])) == (64, 1)
    tree = EnvFactory(EnvConfig(id="fruit-tree-v0", kwargs={"depth": "5"})).make()
    assert len(tree.gym_env.unwrapped.pareto_front(0.9)) == 2**5
