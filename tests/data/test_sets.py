"""Each format against the episodes that were written into it."""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import stored
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stored import assert_same, check, read

from sfdist.base.errors import InputError
from sfdist.data.actions import DiscreteActions
from sfdist.data.observations import ObservationLayout
from sfdist.data.sampling import Windows
from sfdist.data.sets import table
from sfdist.data.sets.dataset import least_bytes
from sfdist.data.sets.formats import locate
from sfdist.data.sets.stored import StoredReplay, stored_bytes
from sfdist.data.transitions import EnvSpec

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
    "by columns": lambda at: stored.write_flat(
        at / "a.npz", {name: np.asfortranarray(array) for name, array in WHOLE.items()}
    ),
    "long doubles": lambda at: stored.write_flat(
        at / "a.npz", WHOLE | {k: v.astype(np.longdouble) for k, v in WHOLE.items() if "obs" in k}
    ),
    "big-endian": lambda at: stored.write_flat(
        at / "a.h5", {name: array.astype(">f4") for name, array in WHOLE.items()}
    ),
    "links": lambda at: write_linked(at),
    "a folder of files": lambda at: write_parts(at),
    "exorl": lambda at: stored.write_exorl(at / "buffer", EPISODES).parent,
    "minari": lambda at: stored.write_minari(at, EPISODES),
    "minari arrow": lambda at: stored.write_minari(at, EPISODES, "arrow") / "data",
    "minari parquet": lambda at: stored.write_minari(at, EPISODES, "parquet"),
}


def write_linked(folder):
    stored.write_flat(folder / "other.h5", {"paid": WHOLE["rewards"]})
    moved = {"rewards": None, "next_observations": None, "raw/next": WHOLE["next_observations"]}
    with h5py.File(path := stored.write_flat(folder / "a.h5", WHOLE | moved), "a") as file:
        file["next_observations"] = h5py.SoftLink("/raw/next")
        file["rewards"] = h5py.ExternalLink("other.h5", "paid")
        file["raw/loop"] = h5py.SoftLink("/raw")
    return path


def write_parts(folder):
    for name, part in ("000", EPISODES[:5]), ("001", EPISODES[5:]), ("000-val", EPISODES[:2]):
        stored.write_flat(folder / f"walk-v0-{name}.npz", stored.d4rl_arrays(part))
    return folder


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("rows_at_a_time", [5, 1000])
def test_every_format_gives_the_same_transitions(form, rows_at_a_time, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_PART_ROWS", rows_at_a_time)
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
        data = check(path)
        is_kept = np.repeat(np.arange(len(lengths)) % every == 0, lengths)
        replay = StoredReplay(data.only(is_kept), Windows())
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
        ([[0.0, 1], [2, 0]], spaces.MultiDiscrete([3, 2])),
        ([-1.0, 1.0], spaces.Box(-1, 1, (1,))),
        ([[0, 0.5], [1, 2]], spaces.Box(np.float32([0, 0.5]), np.float32([1, 2]))),
    ],
)
def test_spaces_are_implied(actions, space, tmp_path):
    obs = {"/place": np.float16([[1, 2], [3, 4]]), ".held.key": [True, False]}
    arrays = {name + k: v for name in ("observations", "next_observations") for k, v in obs.items()}
    arrays |= {"actions": actions, "terminals": [1, 1], "timeouts": [0, 0]}
    spec = check(stored.write_flat(tmp_path / "a.npz", arrays)).spec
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
        ({"terminals": None, "timeouts": None}, "there is no array terminals"),
        (NO_SUCCESSORS, "set env.max_episode_steps"),
        ({"timeouts": None, "rewards": None}, "could mark terminations"),
        (NO_SUCCESSORS | {"rewards": None, "terminals": np.zeros(28)}, "not mark the last row"),
        ({"rewards": None, "reward": WHOLE["rewards"]}, "Name it rewards"),
        ({"next_observations": None, "next_obs": WHOLE["observations"]}, "Name it next_obs"),
        ({"next_observations": WHOLE["observations"]}, "Was an array reused"),
        (
            {"next_observations": None, "timeouts": WHOLE["terminals"]},
            "marks every row of timeouts",
        ),
        ({name: array[:0] for name, array in WHOLE.items()}, "holds no steps"),
    ],
)
def test_a_bad_file_is_refused_with_its_array_and_row(change, cause, tmp_path):
    with pytest.raises(InputError, match=f"^data.path: .*a.npz: .*{cause}"):
        check(stored.write_flat(tmp_path / "a.npz", WHOLE | change))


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
        check(path, env)


@pytest.mark.parametrize("name", ["a.npz", "a.hdf5", "a.pkl", "folder", "nothing"])
def test_what_is_no_data_set_is_refused(name, tmp_path):
    if "." in name:
        (tmp_path / name).write_text("not data")
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match=r"cannot be read|must be a folder|neither|is no file"):
        check(tmp_path / name)


def test_minari_is_found_by_its_id_and_never_imports_what_it_names(tmp_path, monkeypatch):
    folder = stored.write_minari(tmp_path, EPISODES)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert locate(Path("mine/walk-v0")) == folder
    metadata = json.loads((file := folder / "data/metadata.json").read_text())
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="declares no spaces"):
        check(folder)


def test_a_file_that_changes_after_its_check_is_not_used(tmp_path):
    data = check(path := WRITERS["npz"](tmp_path))
    stored.write_flat(path, WHOLE | with_row("rewards", 0, 5))
    with pytest.raises(InputError, match="has changed"):
        next(data.transitions())


def test_a_stored_replay_gives_the_windows_frames_and_goals_of_its_episodes(tmp_path):
    listed = stored.episodes([1, 4, 2, 7], terminate={1})
    for number, each in enumerate(listed):
        each.obs[:, 0], each.obs[:, 1], each.obs[:, 2] = (
            number,
            range(len(each.obs)),
            len(each.ends),
        )
    data = check(stored.write_flat(tmp_path / "a.npz", stored.d4rl_arrays(listed)))
    torch.manual_seed(0)
    rows = StoredReplay(data, Windows(4, frames=3, goal_horizon=2)).sample(14_000)
    (now,), (after,), (earlier,), (later,) = (
        rows.obs,
        rows.next_obs,
        rows.earlier_obs,
        rows.later_obs,
    )
    episode, age, length = now.T
    assert torch.equal(after, now + torch.tensor([0, 1, 0]))
    assert torch.equal(rows.terminated, (episode == 1) & (age == 3))
    assert torch.equal(rows.follows, (age > 0) & (torch.arange(14_000) % 4 > 0))
    assert torch.equal(earlier[..., 1], (age[:, None] - torch.tensor([2, 1])).clamp(min=0))
    assert torch.equal(later[:, 0], episode)
    assert ((age < later[:, 1]) & (later[:, 1] <= length)).all()
    assert (later[:, 1] == age + 1)[length - age > 1].float().mean() == pytest.approx(0.5, abs=0.03)
    assert now.unique(dim=0, return_counts=True)[1].numpy() == pytest.approx([1000] * 14, rel=0.15)


def test_a_replay_takes_hardly_more_room_than_the_files(tmp_path):
    path = stored.write_ogbench(tmp_path / "a.npz", stored.episodes([99] * 10))
    assert least_bytes(path) == 1000 * (12 + 8)
    assert stored_bytes(check(path)) == 990 * (12 + 8) + 10 * (12 + 8)


def test_a_file_that_an_external_link_leads_to_is_a_part_of_the_data(tmp_path):
    digest = check(path := write_linked(tmp_path)).digest
    stored.write_flat(tmp_path / "other.h5", {"paid": -WHOLE["rewards"]})
    assert check(path).digest != digest
    (tmp_path / "other.h5").unlink()
    with pytest.raises(InputError, match="rewards is a link that leads nowhere"):
        check(path)


def test_ogbenchs_folders_are_chained_unless_they_hold_different_data_sets(tmp_path):
    for name, part in ("000", EPISODES[:5]), ("001", EPISODES[5:]), ("001-val", EPISODES[:2]):
        stored.write_ogbench(tmp_path / f"cube-play-v0-{name}.npz", part)
    data, found = read(tmp_path)
    assert_same(found, WHOLE, "observations", "actions", "next_observations")
    assert data.format == "OGBench"
    stored.write_ogbench(tmp_path / "cube-noisy-v0.npz", EPISODES)
    with pytest.raises(InputError, match="both cube-noisy-v0 and cube-play-v0"):
        check(tmp_path)


def test_every_episode_of_an_exorl_folder_counts_and_nothing_else(tmp_path):
    folder = stored.write_exorl(tmp_path / "buffer", EPISODES)
    digest = check(folder).digest
    (folder / "episode_2_4.npz").rename(folder / "episode_2_4.NPZ")
    np.savez(folder / "labelled_steps.npz", obs=[1])
    assert (check(folder).digest, check(folder).steps) == (digest, 28)
    first = dict(np.load(folder / "episode_0_3.npz"))
    stored.write_flat(folder / "episode_0_3.npz", first | {"reward": None})
    with pytest.raises(InputError, match=r"episode_0_3\.npz has no rewards, but episode_1_1"):
        check(folder)
    first["action"][2, 1] = np.inf
    stored.write_flat(folder / "episode_0_3.npz", first)
    with pytest.raises(InputError, match=r"actions, episode_0_3\.npz, row 2, is NaN"):
        check(folder)


def one_step_episodes(path, obs, actions):
    ones = np.ones(len(actions))
    arrays = {"actions": actions, "rewards": ones, "terminals": ones, "timeouts": 0 * ones}
    return stored.write_flat(path, arrays | obs)


@pytest.mark.parametrize(
    ("obs", "space"),
    [
        (np.arange(128), spaces.Box(0, 127, (), int)),
        (np.arange(129), spaces.Discrete(129)),
        (np.int32([5, 100_004]), spaces.Discrete(100_000, start=5)),
        (np.int32([5, 100_005]), spaces.Box(5, 100_005, (), np.int32)),
        (np.float32([[0], [499]]), spaces.MultiDiscrete([500])),
        (np.float32([0, 499.5]), spaces.Box(-np.inf, np.inf, ())),
        (np.tile([[0, 0], [199, 3]], (1000, 1)), spaces.MultiDiscrete([200, 4])),
        (np.array([[0, 0], [199, 3]]), spaces.Box(0, 199, (2,), int)),
    ],
)
def test_an_index_is_one_at_any_size_that_can_be_coded(obs, space, tmp_path):
    path = one_step_episodes(tmp_path / "a.npz", {"observations": obs}, np.arange(len(obs)) % 2)
    assert check(path).spec.observations.space == space


def test_keys_that_count_from_zero_are_a_tuple(tmp_path):
    obs = {f"observations/{place}": [0, place] for place in range(12)}
    space = check(one_step_episodes(tmp_path / "a.npz", obs, [0, 1])).spec.observations.space
    assert space == spaces.Tuple([spaces.Box(0, place, (), int) for place in range(12)])


@pytest.mark.parametrize(
    ("usual", "stray"),
    [
        (np.linspace(-1, 1, 2000), -999),
        (np.linspace([0, -2], [1, 2], 2000), [0.5, 1e9]),
        (np.arange(2000) % 4, 255),
        (np.arange(2000) % 100 == 0, 255),
    ],
)
def test_a_stray_action_is_left_out_and_named(usual, stray, tmp_path):
    def checked(actions):
        obs = {"observations": np.linspace(0, 1, len(actions))}
        return check(one_step_episodes(tmp_path / "a.npz", obs, actions))

    clean, data = checked(usual + 0), checked(np.insert(usual + 0, 100, stray, axis=0))
    assert (data.spec.actions.space, data.steps) == (clean.spec.actions.space, 2000)
    assert "actions, row 100, lies far" in str(data)
    with pytest.raises(InputError, match=r"row 100, lies far .* So do 19 more"):
        checked(np.insert(usual + 0, [100] * 20, stray, axis=0))


def test_a_large_action_that_is_taken_often_is_no_stray(tmp_path):
    actions = np.append(np.random.default_rng(0).normal(0, 0.02, 2000), [2, -2] * 40)
    obs = {"observations": np.linspace(0, 1, len(actions))}
    assert check(one_step_episodes(tmp_path / "a.npz", obs, actions)).steps == len(actions)


@pytest.mark.parametrize("draw", ["laplace", "normal", "exponential"])
def test_the_tail_of_real_actions_is_no_stray(draw, tmp_path):
    actions = getattr(np.random.default_rng(0), draw)(size=(5000, 3)) ** 3
    obs = {"observations": np.linspace(0, 1, 5000)}
    assert check(one_step_episodes(tmp_path / "a.npz", obs, actions)).steps == 5000
