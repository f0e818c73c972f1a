import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import recfunctions

from sfdist.data.actions import BoxActions, DiscreteActions
from sfdist.data.observations import MASK, ObservationLayout
from sfdist.data.replay import Replay
from sfdist.data.sampling import Windows, run_starts
from sfdist.data.transitions import EnvSpec, Rollout, Transitions

SPEC = EnvSpec(ObservationLayout(spaces.Discrete(10**6)), DiscreteActions(300), 1)
ROLLOUTS = st.lists(st.integers(0, 3), min_size=1, max_size=8).map(sorted)  # of environments
END_CHANCES = st.sampled_from([0, 0.3, 1])


class Streams:
    """Environments whose observations are all distinct, with a record of each true step."""

    def __init__(self, end_chance):
        torch.manual_seed(0)
        self.rng, self.end_chance = np.random.default_rng(0), end_chance
        self.numbers = itertools.count(1)
        self.current = {}
        self.truth = {}

    def rollout(self, env_ids):
        rows, is_first = Transitions.empty(SPEC, len(env_ids)), []
        for i, env in enumerate(env_ids):
            is_first.append(env not in self.current)
            obs = self.current.pop(env, None) or next(self.numbers)
            following, ends = next(self.numbers), self.rng.random() < self.end_chance
            terminated = ends and self.rng.random() < 0.5
            if not ends:
                self.current[env] = following
            rows.obs[i], rows.next_obs[i], rows.action[i] = obs, following, 299 - env
            rows.cumulants[i], rows.task[i] = following / 2, -obs
            rows.terminated[i], rows.truncated[i] = terminated, ends and not terminated
        self.truth |= as_steps(rows)
        return Rollout(rows, np.array(env_ids), np.array(is_first))


def as_steps(rows):
    rest = (rows.action, rows.cumulants[:, 0], rows.task[:, 0], rows.terminated)
    if isinstance(rows, Transitions):
        columns = rows.obs["leaf0"], rows.next_obs["leaf0"], *rest
    else:
        columns = rows.obs[0], rows.next_obs[0], *rest
    return {step[0]: step for step in zip(*(each.tolist() for each in columns), strict=True)}


def saved(replay):
    """With all its rows by their slots, as a checkpoint gives them back."""
    state = replay.state_dict()
    return state | replay.rows_at(np.arange(state["written"] - state["oldest"]))


def loaded(state, capacity, windows=Windows()):  # noqa: B008
    (replay := Replay(SPEC, capacity, windows)).load_state_dict(state)
    return replay


def assert_indexed_as_a_scan_finds(replay, truth):
    """The scan reads only the rows' contents. One that begins a step names its own observation."""
    ring = replay._ring
    positions = np.arange(ring.oldest, ring.written)
    rows, slots = replay.rows_at(positions)["rows"], (positions % ring.capacity).tolist()
    observations, following = rows["obs"]["leaf0"].tolist(), {}
    for place, slot in enumerate(slots):
        if (link := int(ring.next[slot])) != slot:
            assert slots.index(link) > place
            assert truth[observations[place]][1] == observations[slots.index(link)]
            assert rows["task"][place] == -observations[place]
            following[slot] = link
    preceding = {after: before for before, after in following.items()}
    assert len(preceding) == len(following)
    assert ring.previous[slots].tolist() == [preceding.get(slot, slot) for slot in slots]
    last_steps = [slot for slot, link in following.items() if link not in following]
    for table, wanted in (ring.steps, list(following)), (ring.last_steps, last_steps):
        assert table.at(torch.arange(len(table))).tolist() == wanted
        assert not wanted or set(table.draw(40 * len(wanted)).tolist()) == set(wanted)
    return {observations[slots.index(slot)] for slot in following}, rows


@given(st.lists(ROLLOUTS, min_size=1, max_size=25), st.integers(16, 60), END_CHANCES)
def test_every_sampled_row_happened_and_the_newest_are_all_there(rollouts, capacity, end_chance):
    replay, streams = Replay(SPEC, capacity, Windows()), Streams(end_chance)
    for env_ids in rollouts:
        replay.add(rollout := streams.rollout(env_ids))
        sampled = as_steps(replay.sample(1500))
        assert as_steps(rollout.transitions).items() <= sampled.items() <= streams.truth.items()
        assert len(sampled) == len(replay)
        assert as_steps(replay.peek(1500, streams.rng)) == sampled
        indexed, rows = assert_indexed_as_a_scan_finds(replay, streams.truth)
        assert indexed == set(rows["obs"]["leaf0"][rows["task"][:, 0] < 0].tolist())


@given(
    st.lists(ROLLOUTS | ROLLOUTS | st.sampled_from(["reload", "resize", "share"]), min_size=10),
    st.integers(16, 60),
    END_CHANCES,
)
def test_the_tables_are_a_scans_after_any_adds_reloads_and_shares(events, capacity, end_chance):
    replay, streams = Replay(SPEC, capacity, Windows()), Streams(end_chance)
    for event in [[0, 0, 1], *events]:
        state, before = saved(replay), len(replay)
        if event == "reload":
            replay = loaded(state, capacity)
            assert len(replay) == before
        elif event == "resize":
            replay = loaded(state, capacity := int(streams.rng.integers(16, 60)))
        elif event == "share":  # several, which may turn the ring
            replay = Replay(SPEC, capacity, Windows())
            for share in streams.rng.integers(3, size=streams.rng.integers(1, 5)):
                replay.take_share(state, share, shares=3)
        else:
            replay.add(streams.rollout(event))
        assert_indexed_as_a_scan_finds(replay, streams.truth)
        assert not len(replay) or as_steps(replay.sample(300)).items() <= streams.truth.items()


@given(st.lists(ROLLOUTS, min_size=2, max_size=20), st.integers(16, 90), END_CHANCES)
def test_a_reloaded_replay_samples_bit_for_bit_as_the_original(rollouts, capacity, end_chance):
    windows = Windows(6, burn_in=3, frames=3, goal_horizon=4)
    replay, streams = Replay(SPEC, capacity, windows), Streams(end_chance)
    for env_ids in rollouts[::2]:
        replay.add(streams.rollout(env_ids))
    twin = loaded(saved(replay), capacity, windows)
    for seed, env_ids in enumerate(rollouts[1::2]):  # and it goes on doing so
        batches, rollout = [], streams.rollout(env_ids)
        for each in replay, twin:
            torch.manual_seed(seed)
            batches.append(each.sample(100))
            each.add(rollout)
        batches[0].map(np.testing.assert_array_equal, batches[1])


def test_traces_keep_every_step_equally_likely_and_join_only_true_neighbours():
    replay, streams = Replay(SPEC, 60, Windows(4)), Streams(end_chance=0.2)
    for _ in range(9):
        replay.add(streams.rollout([0] * 6 + [1] * 6))
    rows = replay.sample(100_000)
    _, counts = np.unique(rows.obs[0], return_counts=True)
    np.testing.assert_allclose(counts, np.full(len(replay), len(rows) / len(replay)), rtol=0.1)
    starts = run_starts(rows.follows, 4).numpy()
    joined = np.flatnonzero(starts != np.arange(len(rows)))
    assert len(joined) > len(rows) / 3
    assert (rows.obs[0][joined] == rows.next_obs[0][joined - 1]).all()
    assert not rows.terminated[joined - 1].any()
    assert np.bincount(starts).max() == 4


def test_an_observation_takes_one_row_even_across_rollouts():
    replay, streams = Replay(SPEC, 1000, Windows()), Streams(end_chance=0)
    for _ in range(400):
        replay.add(streams.rollout([0, 1]))
    assert len(replay) == 800  # 1,600 rows, were each step to hold both its observations


def test_a_rollout_that_could_overwrite_itself_is_refused():
    with pytest.raises(ValueError, match="9 steps do not fit in a ring of 17 rows"):
        Replay(SPEC, 17, Windows()).add(Streams(end_chance=1).rollout([0] * 9))


@given(st.integers(16, 200), st.sampled_from([0, 0.2]))
def test_a_goal_lies_later_in_the_same_episode(capacity, end_chance):
    replay, streams = Replay(SPEC, capacity, Windows(goal_horizon=4)), Streams(end_chance)
    for _ in range(20):
        replay.add(streams.rollout([0, 0, 0, 1, 1]))
    rows, distances = replay.sample(300), set()
    for obs, goal in zip(rows.obs[0].tolist(), rows.later_obs[0].tolist(), strict=True):
        for steps in itertools.count(1):
            obs = streams.truth[obs][1]  # a KeyError, were the episode to end before the goal
            if obs == goal:
                distances.add(steps)
                break
    assert distances >= {1, 2}


@given(st.integers(16, 120), st.integers(1, 4), st.sampled_from([0, 0.3]))
def test_the_shares_of_a_saved_ring_hold_each_of_its_steps_once(capacity, shares, end_chance):
    replay, streams = Replay(SPEC, capacity, Windows()), Streams(end_chance)
    for _ in range(12):
        replay.add(streams.rollout([0, 0, 1, 2, 2, 2]))
    parts = [Replay(SPEC, 200, Windows()) for _ in range(shares)]
    for share, part in enumerate(parts):
        part.take_share(saved(replay), share, shares)
    found = [as_steps(part.sample(3000)) for part in parts if len(part)]
    assert sum(map(len, found)) == len(replay)
    assert {k: v for steps in found for k, v in steps.items()} == as_steps(replay.sample(3000))


@given(st.integers(16, 120), st.integers(16, 120))
def test_a_ring_loaded_at_another_size_holds_true_steps_and_goes_on(before, after):
    replay, streams = Replay(SPEC, before, Windows()), Streams(end_chance=0.2)
    for _ in range(12):
        replay.add(streams.rollout([0, 0, 1, 2]))
    resized = loaded(saved(replay), after)
    assert len(resized) == len(replay) or after < before
    resized.add(rollout := streams.rollout([0, 1, 2]))
    sampled = as_steps(resized.sample(3000)).items()
    assert as_steps(rollout.transitions).items() <= sampled <= streams.truth.items()


def test_sampling_is_uniform_over_steps():
    replay = Replay(SPEC, 100, Windows())
    replay.add(Streams(end_chance=0.5).rollout([0] * 20))
    _, counts = np.unique(replay.sample(200_000).obs[0], return_counts=True)
    np.testing.assert_allclose(counts, np.full(20, 10_000), rtol=0.04)


def test_a_saved_ring_is_read_by_the_names_of_its_fields():
    replay, streams = Replay(SPEC, 16, Windows()), Streams(end_chance=0.3)
    for _ in range(9):
        replay.add(streams.rollout([0, 1]))
    state = saved(replay)
    reordered = recfunctions.repack_fields(state["rows"][list(state["rows"].dtype.names[::-1])])
    for capacity in (16, 99):
        twin = loaded(state | {"rows": reordered}, capacity)
        assert as_steps(twin.sample(999)) == as_steps(replay.sample(999))


@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("is_continuous", [False, True])
def test_leaves_of_every_type_and_masks_come_back_as_they_were(count, is_continuous):
    """The first leaf is of three bytes, so that no other is aligned."""
    leaves = [
        spaces.Box(0, 1, (3,), bool),
        spaces.Box(0, 2**16 - 1, (2, 3), np.uint16),
        spaces.Box(2**63, 2**64 - 2, (2,), np.uint64),
        spaces.Box(-1e300, 1e300, (), np.float64),
        spaces.Box(-9, 9, (1,), np.float16),
        spaces.Box(-128, 127, (1,), np.int8),
    ]
    layout = ObservationLayout(spaces.Tuple(leaves), mask_size=0 if is_continuous else 5)
    actions = BoxActions(spaces.Box(-1, 1, (2,))) if is_continuous else DiscreteActions(5)
    spec, rng = EnvSpec(layout, actions, 1), np.random.default_rng(0)
    seen = np.zeros(8, layout.dtype)
    for name in layout.dtype.names:
        column = seen[name]
        if column.dtype.kind == "f":
            column[:] = rng.uniform(-1, 1, column.shape) * np.finfo(column.dtype).max
        else:
            most = 1 if column.dtype == bool else np.iinfo(column.dtype).max
            column[:] = rng.integers(most, size=column.shape, dtype=column.dtype, endpoint=True)
    steps = Transitions.empty(spec, 7)
    steps.obs[:], steps.next_obs[:], steps.cumulants[:, 0] = seen[:-1], seen[1:], range(7)
    steps.action[:] = rng.uniform(-1, 1, (7, 2)) if is_continuous else rng.integers(5, size=7)
    replay = Replay(spec, 20, Windows(frames=2, goal_horizon=1))
    replay.add(Rollout(steps, np.zeros(7, int), np.arange(7) == 0))

    torch.manual_seed(0)
    batch = replay.sample(count)
    at = batch.cumulants[:, 0].long().numpy()
    np.testing.assert_array_equal(batch.action.numpy(), steps.action[at], strict=True)
    for found, places in (
        (batch.obs, at),
        (batch.next_obs, at + 1),
        (batch.later_obs, at + 1),
        (batch.earlier_obs, (at - 1).clip(0)[:, None]),
    ):
        for leaf, name in zip(found, layout.fields, strict=True):
            np.testing.assert_array_equal(leaf.numpy(), seen[name][places], strict=True)
    for mask, places in (batch.mask, at), (batch.next_mask, at + 1):
        assert mask is None if is_continuous else mask.tolist() == seen[MASK][places].tolist()
