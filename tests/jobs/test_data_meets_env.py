"""An agent from a data set, in an environment."""

import gymnasium as gym
import numpy as np
import pytest
import runs
import stored
from gymnasium import spaces

import sfdist
from sfdist.base.errors import InputError
from sfdist.data.actions import actions_of
from sfdist.data.observations import ObservationLayout
from sfdist.data.transitions import EnvSpec
from sfdist.envs.hosting import Guest, obstacle
from sfdist.jobs.collect import collect
from sfdist.training.plan import Plan

FLATTEN = "env.wrappers=[gymnasium.wrappers:FlattenObservation]"
UNIT = spaces.Box(0, 1, (1,))


def spec(obs=UNIT, actions=spaces.Discrete(2), mask=None):  # noqa: B008
    held = actions_of(actions)
    return EnvSpec(ObservationLayout(obs, mask_size=held.size if mask else 0), held, 1, mask)


@pytest.mark.parametrize(
    ("own", "seen", "action", "played"),
    [
        (spaces.Box(0, 100), spaces.Discrete(101), 37, np.float32([37])),
        (spaces.Discrete(9, start=-2), spaces.Discrete(4), 3, 3),
        (spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([3, 2]), 5, np.array([2, 1])),
        (spaces.MultiDiscrete([3, 3]), spaces.Box(0, 2, (2,), int), [0.9, -0.1], np.array([2, 1])),
        (spaces.MultiBinary(2), spaces.MultiDiscrete([2, 2]), 1, np.int8([0, 1])),
        (spaces.Box(-2, 2, ()), spaces.Box(0, 1, (1,)), [0.0], np.float32(0.5)),
        (spaces.Discrete(3), spaces.Discrete(4), None, None),
        (spaces.Discrete(3), spaces.Box(0, 1.5, (1,)), None, None),
        (spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (3,)), None, None),
    ],
)
def test_actions_are_matched_by_the_numbers_that_they_stand_for(own, seen, action, played):
    env, agent = spec(actions=own), spec(actions=seen)
    assert (obstacle(env, agent) is None) == (action is not None)
    if action is not None:
        assert own.contains(found := Guest(env, agent).to_env(action))
        assert np.array_equal(found, played)


@pytest.mark.parametrize(
    ("seen", "fits"),
    [
        (spaces.Box(0, 8, (), int), True),
        (spaces.Box(-np.inf, np.inf, (1,)), True),
        (spaces.Discrete(5, start=2), True),
        (spaces.Discrete(10), False),
        (spaces.Box(0, 8, (2,), int), False),
    ],
)
def test_an_index_must_lie_within_the_environments(seen, fits):
    assert (obstacle(spec(spaces.Discrete(9)), spec(seen)) is None) == fits


def test_parts_are_matched_by_name():
    own = spaces.Dict([("z/arm", UNIT), (7, UNIT), ("a", UNIT)])
    seen = spaces.Dict({"a": UNIT, "7": UNIT, "z": spaces.Dict(arm=UNIT)})
    record = Guest(spec(own), spec(seen)).layout.record({"z/arm": [0.25], 7: [0.5], "a": [1]})
    assert np.ravel(record).tolist() == [0.5, 1, 0.25]


@pytest.mark.parametrize(
    ("own", "seen", "mask", "allowed"),
    [
        (spaces.Discrete(4, start=-1), spaces.Discrete(2), [1, 0, 1, 1], [1]),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 2]), ([1, 1], [0, 1, 1]), [1, 3]),
        (spaces.MultiDiscrete([30, 30]), spaces.MultiDiscrete([2, 2]), np.arange(60) != 30, [1, 3]),
        (
            spaces.MultiDiscrete([30, 30]),
            spaces.MultiDiscrete([20, 20]),
            np.isin(np.arange(60), [3, 25, 34]),
            [3, 24],
        ),
    ],
)
def test_a_mask_is_carried_over_to_the_actions_that_the_agent_knows(own, seen, mask, allowed):
    guest = Guest(spec(actions=own, mask="info:m"), spec(actions=seen))
    assert np.flatnonzero(guest.mask(mask)).tolist() == allowed


class Stall(gym.Env):
    """Action 0 pays most, but is legal only where the side is negative."""

    action_space = spaces.Discrete(3)

    def __init__(self, favourite=0, shift=0):
        self.favourite, self.shift = favourite, shift
        self.observation_space = spaces.Dict(
            [(key, spaces.Box(-np.inf, np.inf, (1,))) for key in ("side", "height")]
        )

    def look(self):
        self.side, height = self.np_random.uniform([-1, 50], [1, 60])
        obs = {"side": np.float32([self.side]), "height": np.float32([height + self.shift])}
        return obs, {"legal": [self.side < 0, True, True]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        obs, info = self.look()
        return obs, float([2, 1, 0][action - self.favourite]), False, False, info


gym.register("Stall-v0", Stall, max_episode_steps=5)


def stall_data(path, layout):
    rng, rows = np.random.default_rng(0), np.arange(2000)
    (side, height), action = rng.uniform([-1, 50], [1, 60], (2000, 2)).T, rng.integers(3, size=2000)
    arrays = {"actions": action, "rewards": 2.0 - action, "terminals": rows < 0}
    return stored.write_flat(path, arrays | {"timeouts": rows % 5 == 4} | layout(side, height))


def by_name(side, height):
    return {"observations/side": side, "observations/height": height}


def settings(path, *more):
    shared = (
        each for each in runs.SMALL if not each.startswith(("env.", "total_", "evaluation.n"))
    )
    own = f"data.path={path}", "total_updates=200", "features.kind=reward", "data.support=0"
    return sfdist.load_config(None, *shared, *own, *more)


@pytest.mark.slow
def test_it_plays_under_a_mask_and_says_when_the_environment_is_another(tmp_path):
    sfdist.train(settings(stall_data(tmp_path / "a.npz", by_name), f"run_dir={tmp_path}/run"))
    same = "env.id=Stall-v0", "evaluation.episodes=2", "evaluation.labelled_steps=200"
    free = sfdist.evaluate(tmp_path / "run", *same)
    assert (free["eval/undiscounted_return"], free["warnings"]) == (10, [])
    masked = sfdist.evaluate(
        tmp_path / "run", *same, "env.action_mask=info:legal", "evaluation.episodes=100"
    )
    assert masked["eval/undiscounted_return"] == pytest.approx(7.5, abs=0.4)
    (warning,) = sfdist.evaluate(tmp_path / "run", *same, "env.kwargs.shift=-50")["warnings"]
    assert "observation.height is 50 to 60 in the data" in warning


def test_columns_in_another_order_are_refused_with_the_wrappers_order(tmp_path):
    def flat(*order):
        return lambda *columns: {"observations": np.column_stack(columns)[:, order]}

    same = "env.id=Stall-v0", FLATTEN
    assert not Plan.check(settings(stall_data(tmp_path / "a.npz", flat(0, 1)), *same)).warnings
    with pytest.raises(InputError, match=r"entry 0 .* 50 to 60 in the data.* order side, height"):
        Plan.check(settings(stall_data(tmp_path / "b.npz", flat(1, 0)), *same))


@pytest.mark.parametrize("env", ["Pendulum-v1", "FrozenLake-v1", "Taxi-v3", "CartPole-v1"])
def test_data_is_not_doubted_in_its_own_environment_but_is_with_other_rewards(env, tmp_path):
    collect(None, [f"out={tmp_path}/own", "steps=2000", f"env.id={env}", "seed=3"])
    assert not Plan.check(settings(tmp_path / "own", f"env.id={env}")).warnings
    other = "env.cumulants=toys:reward_for_standing_still"
    (warning,) = Plan.check(settings(tmp_path / "own", f"env.id={env}", other)).warnings
    assert "rewards are not those" in warning


def test_a_reward_free_agent_is_told_the_reward_that_it_is_scored_on(tmp_path):
    collect(None, [f"out={tmp_path}/data", "steps=2000", "env.id=toys:Ring-v0"])
    features = "features.kind=random", "features.dim=16", "gpi.candidates=task", "gamma=0.8"
    scored = "env.id=toys:Ring-v0", "env.cumulants=toys:reward_for_cell_5"
    more = "evaluation.labelled_steps=300", "total_updates=400", f"run_dir={tmp_path}/run"
    summary = sfdist.train(settings(tmp_path / "data", *features, *scored, *more)).summary
    assert "inferred from fresh steps" in summary["warnings"][0]
    agent, w = sfdist.load(tmp_path / "run"), summary["tasks"][0]["w"]
    assert (agent.features(next_obs=range(12)) @ w).argmax() == 5


def test_the_environment_settles_whether_its_limit_terminates(tmp_path):
    arrays = dict(np.load(stall_data(tmp_path / "a.npz", by_name)))
    path = stored.write_flat(tmp_path / "b.npz", arrays | {"terminals": arrays["timeouts"]})
    assert Plan.check(settings(path, "env.id=Stall-v0")).data.terminations == 0
    with pytest.raises(InputError, match="every row of timeouts"):
        Plan.check(settings(path))
    assert Plan.check(settings(path, "data.terminals=terminations")).data.terminations == 400
    assert Plan.check(settings(path, "data.terminals=ignore", "data.ends=2")).data.steps == 800
