"""Where episodes end, against the episodes that were written."""

import re
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stored
from hypothesis import event, given, settings
from hypothesis import strategies as st
from stored import assert_same, check, read

from sfdist.base.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
LIMIT = 6


def numbers(ends):
    return np.append(0, ends[:-1].cumsum())


def ages(ends):
    row = np.arange(len(ends))
    return row - np.maximum.accumulate(row * np.append(True, ends[:-1]))


# From the rows that terminate and those that were cut. The last few leave the cuts to the limit.
MARKS = {
    "D4RL": lambda t, c: {"terminals": t, "timeouts": c},
    "Gymnasium": lambda t, c: {"terminated": t, "truncated": c | (ages(t | c) == LIMIT - 1)},
    "timeouts at every end": lambda t, c: {"terminals": t, "timeouts": t | c},
    "Stable-Baselines3": lambda t, c: {"dones": 1.0 * (t | c)[:, None], "timeouts": c[:, None]},
    "dones as terminals": lambda t, c: {"terminals": t | c, "timeouts": c},
    "three flags": lambda t, c: {"dones": t | c, "terminations": t, "truncations": c},
    "an info": lambda t, c: {"done": t | c, "infos/TimeLimit.truncated": c},
    "d3rlpy": lambda t, c: {"terminals": 1.0 * t, "episode_terminals": 1.0 * (t | c)},
    "jaxrl": lambda t, c: {"masks": 1.0 - t, "dones_float": 1.0 * (t | c)},
    "discounts": lambda t, c: {"discounts": 0.99 * ~t, "is_last": t | c},
    "starts": lambda t, c: {"terminals": t, "episode_starts": ages(t | c) == 0},
    "numbers": lambda t, c: {"terminals": t, "episode_id": 7 + numbers(t | c)},
    "counters": lambda t, c: {"terminals": t, "episode_step": ages(t | c)},
    "a list of ends": lambda t, c: {"terminals": t, "episode_ends": np.flatnonzero(t | c) + 1},
    "a list of lengths": lambda t, c: {"terminals": t, "traj_lengths": ages(t | c)[t | c] + 1},
    "an unknown name": lambda t, c: {"terminals": t, "stop": t | c},
    "terminals alone": lambda t, c: {"terminals": t},
    "not_done alone": lambda t, c: {"not_done": 1.0 - t},
    "dones alone": lambda t, c: {"dones": t | c},
}


def write(path, listed, marks, has_next_obs=True):
    arrays = stored.d4rl_arrays(listed)
    flags = MARKS[marks](arrays.pop("terminals"), arrays.pop("timeouts"))
    return stored.write_flat(path, arrays | flags | ({} if has_next_obs else NO_NEXT_OBS))


NO_NEXT_OBS = {"next_observations": None}


def without_last_observations(listed):
    """All that can be known: a cut episode loses its last step, and a terminal one stays put."""
    known = []
    for e in listed:
        if e.terminates:
            known.append(
                stored.Episode(np.vstack([e.obs[:-1], e.obs[-2:-1]]), e.action, e.reward, True)
            )
        elif len(e.action) > 1:
            known.append(stored.Episode(e.obs[:-1], e.action[:-1], e.reward[:-1], False))
    return known


@st.composite
def histories(draw):
    """Episodes that terminate at any length, or are cut at the limit."""
    lengths = draw(st.lists(st.integers(1, LIMIT + 3), min_size=1, max_size=30))
    terminate = {index for index, length in enumerate(lengths) if length <= LIMIT}
    if draw(st.booleans()):
        terminate = {index for index in terminate if lengths[index] < LIMIT}
    kind = draw(st.sampled_from([stored.episodes, stored.walks]))
    return kind(np.minimum(lengths, LIMIT), terminate, seed=draw(st.integers(0, 99)))


@pytest.mark.parametrize("marks", MARKS)
@settings(max_examples=25)
@given(histories(), st.booleans(), st.booleans(), st.booleans(), st.sampled_from([".npz", ".h5"]))
def test_a_flat_file_is_read_as_it_was_meant_or_refused(
    marks, listed, has_next_obs, knows_limit, is_reward_free, suffix
):
    if marks in ("dones alone", "an info", "Stable-Baselines3", "dones as terminals"):
        for each in listed:  # these files cannot tell a termination at the limit from a time-out
            each.terminates &= len(each.action) < LIMIT
    reading = {"time_limit": LIMIT if knows_limit else None, "is_reward_free": is_reward_free}
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, f"a{suffix}"), listed, marks, has_next_obs)
        try:
            _, found = read(path, **reading)
        except InputError as error:
            event("refused")
            assert re.search(r"data\.ends|data\.terminals|holds no steps", str(error))
            return
    wanted = listed if has_next_obs else without_last_observations(listed)
    assert_same(found, stored.d4rl_arrays(wanted))


@pytest.mark.parametrize("form", ["exorl", "minari", "ogbench"])
@settings(max_examples=10)
@given(histories(), st.booleans())
def test_the_other_formats_are_always_read(form, listed, is_reward_free):
    with tempfile.TemporaryDirectory() as folder:
        path = getattr(stored, f"write_{form}")(
            Path(folder, "a.npz" if "og" in form else "a"), listed
        )
        _, found = read(path, time_limit=LIMIT, is_reward_free=is_reward_free)
    wanted = stored.d4rl_arrays(listed)
    if form == "ogbench":
        ends = wanted["terminals"] | wanted["timeouts"]
        wanted |= {"terminals": 0, "timeouts": ends, "rewards": 0}
    assert_same(found, wanted)


MIXED = stored.walks(
    [6, 2, 6, 6, 5, 1, 6, 3, 6] * 3, terminate={k + 9 * n for k in (1, 4, 5, 7) for n in range(3)}
)


@pytest.mark.parametrize("has_next_obs", [False, True])
@pytest.mark.parametrize("marks", sorted(set(MARKS) - {"dones as terminals"}))
def test_each_usual_way_is_read_with_no_key(marks, has_next_obs, tmp_path):
    _, found = read(write(tmp_path / "a.npz", MIXED, marks, has_next_obs), time_limit=LIMIT)
    assert_same(
        found, stored.d4rl_arrays(MIXED if has_next_obs else without_last_observations(MIXED))
    )


@pytest.mark.parametrize(
    ("reading", "terminations"),
    [
        ({"terminals": "dones"}, 12),
        ({"terminals": "terminations"}, 27),
        ({"terminals": "timeouts"}, 0),
        ({"time_limit": LIMIT, "terminates_after": lambda steps: False}, 12),
        ({"time_limit": LIMIT, "terminates_after": lambda steps: True}, 27),
    ],
)
@pytest.mark.parametrize("timeouts", [{}, {"timeouts": None}])
def test_a_key_or_the_environment_settles_whether_terminals_holds_time_outs(
    reading, terminations, timeouts, tmp_path
):
    arrays = stored.d4rl_arrays(MIXED)
    arrays["terminals"] |= arrays["timeouts"]
    path = stored.write_flat(tmp_path / "a.npz", arrays | timeouts)
    with pytest.raises(InputError, match=r"terminals (marks|ends) every .*data\.terminals"):
        check(path)
    assert check(path, **reading).terminations == terminations


@pytest.mark.parametrize(
    "marks",
    [
        {"stop": np.arange(45) % 9 == 8},
        {"go": np.arange(45) % 9 == 0},
        {"game": np.arange(45) // 9},
        {"infos/t": np.arange(45) % 9},
        {"offsets": np.arange(0, 45, 9)},
    ],
)
def test_an_array_that_marks_episodes_is_never_passed_over(marks, tmp_path):
    arrays = stored.d4rl_arrays(stored.episodes([9] * 5)) | NO_NEXT_OBS | {"timeouts": None}
    path, (name,) = stored.write_flat(tmp_path / "a.h5", arrays | marks), marks
    with pytest.raises(InputError, match=f"data.ends={name}"):
        check(path, time_limit=10)
    assert check(path, time_limit=10, ends=name).lengths.tolist() == [8] * 5
    assert check(path, time_limit=9).lengths.tolist() == [8] * 5


def test_a_time_limit_that_the_observations_contradict_is_refused(tmp_path):
    path = write(tmp_path / "a.npz", stored.walks([9] * 20), "terminals alone", has_next_obs=False)
    with pytest.raises(InputError, match=r"jump after every 9 rows.*data\.ends=9"):
        check(path, time_limit=10)
    assert check(path, time_limit=10, ends=9).lengths.tolist() == [8] * 20


@pytest.mark.parametrize(("shift", "side"), [(1, "before"), (-1, "after")])
@pytest.mark.parametrize("next_obs", [{}, NO_NEXT_OBS])
def test_marks_that_are_one_row_off_are_refused(shift, side, next_obs, tmp_path):
    arrays = stored.d4rl_arrays(stored.walks([9] * 20)) | next_obs
    arrays["timeouts"] = np.roll(arrays["timeouts"], shift)
    with pytest.raises(InputError, match=f"jump one row {side} each mark"):
        check(stored.write_flat(tmp_path / "a.npz", arrays))


def test_arrays_that_disagree_are_both_named(tmp_path):
    arrays = stored.d4rl_arrays(MIXED) | {"episode_id": np.arange(123) // 10}
    with pytest.raises(InputError, match=r"episode_id and timeouts disagree .* row 5 .*data\.ends"):
        check(stored.write_flat(tmp_path / "a.npz", arrays))


def corridor(count, length, seed=0):
    """A walk over whole numbers that always begins at 0."""
    listed = stored.episodes([length] * count, seed=seed)
    for each in listed:
        each.obs[:] = np.append(0, np.sign(each.action[:, 0]).cumsum())[:, None]
    return listed


@pytest.mark.parametrize("listed", [MIXED, corridor(30, 5)], ids=["anywhere", "one start"])
@pytest.mark.parametrize("marks", ["D4RL", "terminals alone"])
def test_a_next_observation_that_is_a_reset_is_not_learned_from(listed, marks, tmp_path):
    arrays = dict(np.load(write(tmp_path / "a.npz", listed, marks)))
    arrays["next_observations"] = np.roll(arrays["observations"], -1, axis=0)
    limit = len(listed[0].action)
    _, found = read(stored.write_flat(tmp_path / "a.npz", arrays), time_limit=limit)
    assert_same(found, stored.d4rl_arrays(without_last_observations(listed)))


def test_episodes_that_end_where_the_next_begins_by_chance_are_whole(tmp_path):
    listed = corridor(50, 4)
    assert sum(each.obs[-1, 0] == 0 for each in listed) > 10
    assert_same(read(write(tmp_path / "a.npz", listed, "D4RL"))[1], stored.d4rl_arrays(listed))


def test_one_long_walk_that_is_only_divided_keeps_every_step(tmp_path):
    arrays = stored.d4rl_arrays(stored.walks([600])) | {"timeouts": np.arange(600) % 50 == 49}
    assert_same(read(stored.write_flat(tmp_path / "a.npz", arrays))[1], arrays)


def ant_maze():
    """By D4RL's rule: every row near one goal is terminal, and the walk goes on."""
    listed = stored.walks([200] * 4)
    for number, each in enumerate(listed):
        each.obs[:, 0] = 3 * np.sin(np.arange(201) / 15 + 2 * number + 1)
    arrays = stored.d4rl_arrays(listed)
    return listed, arrays | {"terminals": np.abs(arrays["observations"][:, 0]) < 1}


@pytest.mark.parametrize("more", [{}, NO_NEXT_OBS, NO_NEXT_OBS | {"timeouts": None}])
def test_goal_marks_end_the_stored_task_and_no_other(more, tmp_path):
    listed, arrays = ant_maze()
    path = stored.write_flat(tmp_path / "a.h5", arrays | more)
    wanted = stored.d4rl_arrays(without_last_observations(listed) if more else listed)
    data, found = read(path, time_limit=200, is_reward_free=True)
    assert_same(found, wanted)
    assert f"go on past the {arrays['terminals'].sum()} rows" in str(data)
    assert_same(read(path, time_limit=200, terminals="ignore")[1], wanted)
    assert check(path, time_limit=200).terminations == arrays["terminals"].sum()


@pytest.mark.parametrize(
    ("marks", "reading", "terminations"),
    [
        ({"terminals": 1}, {"time_limit": 200, "terminates_after": lambda _: False}, None),
        ({"terminals": 1}, {"time_limit": 200, "terminates_after": lambda _: True}, 10),
        ({"terminals": 1, "rewards": 1}, {}, 10),
        ({"terminals": 1, "timeouts": 0}, {}, 10),
        ({"terminals": 1, "timeouts": 0}, {"terminates_after": lambda _: False}, None),
        ({"dones": 1, "timeouts": 0}, {}, None),
        ({"dones": 1, "timeouts": 0}, {"time_limit": 20}, 0),
        ({"terminals": 1, "timeouts": 0, "masks": 2, "infos/terminated": 0}, {}, 10),
        ({"terminals": 1, "timeouts": 0, "discount": [0.99], "seeds": np.arange(10)}, {}, 10),
    ],
)
def test_episodes_of_one_length_terminate_only_if_something_says_so(
    marks, reading, terminations, tmp_path
):
    """For an array, 1 stands for a mark at each end, 0 for none and 2 for all ones."""
    arrays = stored.d4rl_arrays(stored.walks([20] * 10, range(10)))
    ends, _ = arrays.pop("terminals"), arrays.pop("timeouts")
    kinds = 0 * ends, 1 * ends, 1 + 0 * ends
    arrays |= {name: kinds[k] if isinstance(k, int) else k for name, k in marks.items()}
    path = stored.write_flat(tmp_path / "a.npz", arrays)
    if terminations is None:
        with pytest.raises(InputError, match="ends every episode of 20 rows"):
            check(path, **reading)
    else:
        assert check(path, **reading).terminations == terminations


def test_dones_at_a_second_limit_are_not_taken_for_terminations(tmp_path):
    path = write(tmp_path / "a.npz", stored.walks([10] * 5 + [20] * 5), "dones alone")
    with pytest.raises(InputError, match="every episode of 10 rows"):
        check(path, time_limit=20)
    assert check(path, terminals="dones").terminations == 0


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v3", "Acrobot-v1", "CartPole-v1"])
@pytest.mark.parametrize("next_obs", [{}, NO_NEXT_OBS])
def test_the_rows_in_which_gymnasium_resets_a_vector_are_left_out(name, next_obs, tmp_path):
    envs, rows = gym.make_vec(name, 1, vectorization_mode="sync", max_episode_steps=30), []
    (obs, _), _ = envs.reset(seed=0), envs.action_space.seed(0)
    for _ in range(600):
        following, *results, _ = envs.step(action := envs.action_space.sample())
        rows.append([each[0] for each in (obs, following, action, *results)])
        obs = following
    names = "observations", "next_observations", "actions", "rewards", "terminals", "timeouts"
    arrays = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    is_step = ~np.append(False, (arrays["terminals"] | arrays["timeouts"])[:-1])
    is_step[-1] &= not next_obs or arrays["terminals"][-1]
    _, found = read(stored.write_flat(tmp_path / "a.npz", arrays | next_obs))
    assert_same(found, {name: array[is_step] for name, array in arrays.items()}, *names[:-1])


def test_rlds_marks_a_last_observation_and_not_a_step(tmp_path):
    columns = {
        "observations": lambda e: e.obs,
        "actions": lambda e: np.vstack([e.action, [0, 0]]),
        "rewards": lambda e: np.append(e.reward, 0),
        "is_last": lambda e: np.append(False, e.ends),
        "is_terminal": lambda e: np.append(False, e.ends & e.terminates),
    }
    arrays = {name: np.concatenate(list(map(of, MIXED))) for name, of in columns.items()}
    assert_same(read(stored.write_flat(tmp_path / "a.npz", arrays))[1], stored.d4rl_arrays(MIXED))


def test_the_empty_part_of_a_replay_buffer_is_left_out(tmp_path):
    arrays = dict(np.load(write(tmp_path / "a.npz", MIXED, "Stable-Baselines3")))
    padded = {name: np.concatenate([each, 0 * each]) for name, each in arrays.items()}
    assert_same(read(stored.write_flat(tmp_path / "a.npz", padded))[1], stored.d4rl_arrays(MIXED))


def test_environments_that_take_turns_are_refused(tmp_path):
    arrays = stored.d4rl_arrays(stored.walks([100] * 4)) | NO_NEXT_OBS
    order = np.arange(400).reshape(4, 100).T.ravel()
    turns = {name: each[order] for name, each in arrays.items() if each is not None}
    with pytest.raises(InputError, match="4 environments took turns"):
        check(stored.write_flat(tmp_path / "a.npz", turns))


def test_unmarked_resets_at_any_intervals_are_refused(tmp_path):
    path = write(tmp_path / "a.npz", stored.walks(range(60, 190, 10)), "terminals alone", False)
    with pytest.raises(InputError, match="jump after row 59 and"):
        check(path, time_limit=200)


def test_real_terminations_that_come_in_runs_stay(tmp_path):
    lengths = [40, 1, 1, 1, 1] * 5
    path = write(tmp_path / "a.npz", stored.walks(lengths, range(25)), "D4RL", has_next_obs=False)
    assert check(path, is_reward_free=True).lengths.tolist() == lengths
