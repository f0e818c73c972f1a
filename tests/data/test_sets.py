"""Each format against the episodes that were written into it."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import stored
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sfdist.base.errors import InputError
from sfdist.data.actions import DiscreteActions
from sfdist.data.observations import ObservationLayout
from sfdist.data.sampling import Windows
from sfdist.data.sets.dataset import Dataset, StoredSteps
from sfdist.data.sets.formats import locate
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.training.offline import StoredReplay

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
EPISODES = stored.episodes([3, 1, 4, 2, 1, 1, 2, 2, 2, 2, 3, 5], terminate={1, 2, 11})
WHOLE = stored.d4rl_arrays(EPISODES)
WRITERS = {
    "npz": lambda at: stored.write_flat(at / "a.npz", WHOLE),
    "hdf5": lambda at: stored.write_flat(at / "a.hdf5", WHOLE),
    "no timeouts": lambda at: stored.write_flat(at / "a.npz", WHOLE | {"timeouts": None}),
    "flags as columns of floats": lambda at: stored.write_flat(
        at / "a.h5", WHOLE | {k: 1.0 * WHOLE[k][:, None] for k in ("terminals", "rewards")}
    ),
    "two precisions": lambda at: stored.write_flat(
        at / "a.npz", WHOLE | {"observations": WHOLE["observations"].astype(float) + 1e-12}
    ),
    "exorl": lambda at: stored.write_exorl(at / "buffer", EPISODES).parent,
    "minari": lambda at: stored.write_minari(at, EPISODES),
    "minari arrow": lambda at: stored.write_minari(at, EPISODES, "arrow") / "data",
    "minari parquet": lambda at: stored.write_minari(at, EPISODES, "parquet"),
}


def ranges_of(data):
    return np.column_stack([data.lengths.cumsum() - data.lengths, data.lengths.cumsum()])


def read(path, env=None, time_limit=None):
    """By D4RL's names."""
    data = Dataset.check(path, env, time_limit)
    source, parts = StoredSteps(data, ranges_of(data)), []
    while source.steps_left:
        parts.append(source.take(5).transitions)
    rows = Transitions.concatenate(parts)
    return data, {
        "observations": rows.obs["leaf0"],
        "next_observations": rows.next_obs["leaf0"],
        "actions": data.spec.actions.to_env(rows.action),
        "rewards": rows.cumulants[:, 0],
        "terminals": rows.terminated,
        "timeouts": rows.truncated,
    }


def assert_same(found, wanted, *names):
    for name in names or wanted:
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize("form", WRITERS)
def test_every_format_gives_the_same_transitions(form, tmp_path):
    data, found = read(WRITERS[form](tmp_path))
    assert_same(found, WHOLE)
    assert "12 episodes, 28 steps, 3 terminations, scalar rewards" in str(data)


@pytest.mark.parametrize("compact", [False, True])
def test_ogbench_is_read_as_by_its_own_loader(compact, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    from ogbench.utils import load_dataset

    path = stored.write_ogbench(tmp_path / "a.npz", EPISODES)
    theirs = load_dataset(path)
    if compact:
        path = stored.write_flat(tmp_path / "b.npz", load_dataset(path, compact_dataset=True))
    data, found = read(path)
    assert_same(found, theirs | {"timeouts": theirs["terminals"], "terminals": 0})
    assert_same(found, WHOLE, "observations", "actions", "next_observations")
    assert not data.has_rewards


@pytest.mark.parametrize("timeouts", [[0, 0, 1, 0, 0, 0, 0, 1, 0, 0], None])
def test_d4rl_without_successors_never_joins_two_episodes(timeouts, tmp_path):
    arrays = {
        "observations": [10, 11, 12, 20, 21, 30, 31, 32, 40, 41],
        "actions": [0, 1, 2, 0, 1, 0, 1, 2, 0, 1],
        "rewards": np.arange(10.0),
        "terminals": [0, 0, 0, 0, 1, 0, 0, 0, 0, 0],
        "timeouts": timeouts,
    }
    data, found = read(stored.write_flat(tmp_path / "a.npz", arrays), time_limit=3)
    assert found["observations"].tolist() == [10, 11, 20, 21, 30, 31, 40]
    assert found["next_observations"].tolist() == [11, 12, 21, 21, 31, 32, 41]
    assert found["rewards"].tolist() == [0, 1, 3, 4, 5, 6, 8]
    assert np.flatnonzero(found["terminals"]).tolist() == [3]
    assert data.lengths.tolist() == [2, 2, 2, 1]
    assert data.spec.actions.space == spaces.Discrete(2)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 3))
def test_a_replay_holds_each_step_of_its_episodes_once(lengths, every):
    listed = stored.episodes(lengths)
    with tempfile.TemporaryDirectory() as folder:
        path = stored.write_flat(Path(folder, "a.npz"), stored.d4rl_arrays(listed))
        data = Dataset.check(path, None, None)
        replay = StoredReplay(data, ranges_of(data)[::every], Windows())
    torch.manual_seed(0)
    rows, wanted = replay.sample(2000), stored.d4rl_arrays(listed[::every])
    assert len(replay) == sum(lengths[::every])
    pairs = np.hstack([wanted["observations"], wanted["next_observations"]])
    found = np.hstack([rows.obs[0], rows.next_obs[0]])
    assert np.array_equal(np.unique(found, axis=0), np.unique(pairs, axis=0))


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        (np.int8([[0], [3]]), spaces.Discrete(4)),
        (np.float32([0, 3]), spaces.Discrete(4)),
        ([-1.0, 1.0], spaces.Box(-1, 1, (1,))),
        ([[0, 0.5], [1, 2]], spaces.Box(np.float32([0, 0.5]), np.float32([1, 2]))),
    ],
)
def test_spaces_are_implied(actions, space, tmp_path):
    obs = {"/place": np.float16([[1, 2], [3, 4]]), ".held.key": [True, False]}
    arrays = {name + k: v for name in ("observations", "next_observations") for k, v in obs.items()}
    arrays |= {"actions": actions, "terminals": [1, 1], "timeouts": [0, 0]}
    spec = Dataset.check(stored.write_flat(tmp_path / "a.npz", arrays), None, None).spec
    assert spec.actions.space == space
    held = spaces.Dict(key=spaces.Box(0, 1, (), bool))
    assert spec.observations.space == spaces.Dict(
        held=held, place=spaces.Box(-np.inf, np.inf, (2,))
    )


def with_row(name, row, value):
    (array := WHOLE[name].astype(float))[row] = value
    return {name: array}


NO_SUCCESSORS = {"timeouts": None, "next_observations": None}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_row("observations", 7, np.nan), "observations, row 7, is NaN"),
        (with_row("rewards", 9, 1e300), "rewards, row 9, cannot be held as float32"),
        (with_row("terminals", 2, 0.5), "terminals, row 2, is neither 0 nor 1"),
        ({"actions": np.arange(28) - 1}, "actions, row 0, is negative"),
        ({"rewards": np.zeros(27)}, "rewards has 27 rows, where 28"),
        ({"next_observations": np.zeros((28, 2))}, "next_observations has the shape"),
        ({"observations": np.array([[1], [1, 2]] * 14, object)}, "never unpickled"),
        ({"actions": np.array(["left"] * 28)}, "actions must have a row of numbers"),
        ({"terminals": None}, "there is no array terminals, only observations"),
        (NO_SUCCESSORS, "set env.max_episode_steps"),
        ({"timeouts": None, "rewards": None}, "could mark terminations"),
        (NO_SUCCESSORS | {"rewards": None, "terminals": np.zeros(28)}, "row 27, ends no traj"),
        ({"timeouts": None, "truncations": WHOLE["timeouts"]}, "Name it timeouts"),
        ({"rewards": None, "reward": WHOLE["rewards"]}, "Name it rewards"),
        ({"next_observations": None, "next_obs": WHOLE["observations"]}, "Name it next_obs"),
        ({"next_observations": WHOLE["observations"]}, "Was an array reused"),
        ({"next_observations": None, "timeouts": WHOLE["terminals"]}, "all terminal steps"),
        ({"masks": np.ones(28), "timeouts": None}, "single tasks"),
        ({name: array[:0] for name, array in WHOLE.items()}, "holds no steps"),
    ],
)
def test_a_bad_file_is_refused_with_its_array_and_row(change, cause, tmp_path):
    with pytest.raises(InputError, match=f"^data.path: .*a.npz: .*{cause}"):
        Dataset.check(stored.write_flat(tmp_path / "a.npz", WHOLE | change), None, None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": [7, 9]}, r"actions, row 1, is outside Discrete\(2, start=7\)"),
        ({"actions": [7, 7.5]}, "actions, row 1, cannot be held as int64"),
        ({"next_observations": [5, 1]}, "next_observations, row 0, is outside"),
        ({"observations": np.eye(2), "next_observations": -np.eye(2)}, r"rows of shape \(2,\)"),
    ],
)
def test_data_must_fit_the_environment(change, cause, tmp_path):
    env = EnvSpec(ObservationLayout(spaces.Discrete(5)), DiscreteActions(2, first=7), 1)
    arrays = {"observations": [0, 1], "next_observations": [1, 2], "actions": [7, 8]}
    path = stored.write_flat(tmp_path / "a.npz", arrays | {"terminals": [0, 0]} | change)
    with pytest.raises(InputError, match=cause):
        Dataset.check(path, env, None)


@pytest.mark.parametrize("name", ["a.npz", "a.hdf5", "a.pkl", "folder", "nothing"])
def test_what_is_no_data_set_is_refused(name, tmp_path):
    if "." in name:
        (tmp_path / name).write_text("not data")
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match=r"cannot be read|must be a folder|neither|is no file"):
        Dataset.check(tmp_path / name, None, None)


def test_minari_is_found_by_its_id_and_never_imports_what_it_names(tmp_path, monkeypatch):
    folder = stored.write_minari(tmp_path, EPISODES)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert locate(Path("mine/walk-v0")) == folder
    metadata = json.loads((file := folder / "data/metadata.json").read_text())
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="declares no spaces"):
        Dataset.check(folder, None, None)


def test_a_file_that_changes_after_its_check_is_not_used(tmp_path):
    data = Dataset.check(path := WRITERS["npz"](tmp_path), None, None)
    stored.write_flat(path, WHOLE | with_row("rewards", 0, 5))
    with pytest.raises(InputError, match="has changed"):
        StoredSteps(data, ranges_of(data)).take(1)


@pytest.mark.parametrize(
    ("seen", "actions", "can_host"),
    [
        (spaces.Box(0, 8, (), int), 3, True),
        (spaces.Discrete(9), 4, True),
        (spaces.Discrete(8), 4, False),
        (spaces.Box(0, 8, (2,), int), 4, False),
        (spaces.Discrete(9), 5, False),
    ],
)
def test_only_an_implied_space_may_differ_from_the_environments(seen, actions, can_host):
    env = EnvSpec(ObservationLayout(spaces.Discrete(9)), DiscreteActions(4), 1)
    assert env.can_host(EnvSpec(ObservationLayout(seen), DiscreteActions(actions), 1)) == can_host
