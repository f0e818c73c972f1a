"""Each observation is 1,000 times its episode's number, plus its step."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sfdist.data.actions import DiscreteActions
from sfdist.data.feed import Feed
from sfdist.data.observations import ObservationLayout
from sfdist.data.replay import Replay
from sfdist.data.sampling import Windows, run_starts
from sfdist.data.transitions import EnvSpec, Rollout, Transitions

SPEC = EnvSpec(ObservationLayout(spaces.Discrete(10**6)), DiscreteActions(2), 1)
LENGTHS = st.lists(st.integers(1, 30), min_size=1, max_size=8)


def filled(lengths, windows, capacity=1000):
    """The episodes are played side by side, three steps at a time."""
    torch.manual_seed(0)
    replay = Replay(SPEC, capacity, windows)
    for start in range(0, max(lengths), 3):
        for episode, length in enumerate(lengths):
            if len(steps := np.arange(start, min(start + 3, length))):
                rows = Transitions.empty(SPEC, len(steps))
                rows.obs["leaf0"] = 1000 * episode + steps
                rows.next_obs["leaf0"] = rows.obs["leaf0"] + 1
                replay.add(Rollout(rows, np.full(len(steps), episode), steps == 0))
    return replay


@given(LENGTHS, st.sampled_from([20, 1000]), st.booleans())
def test_frames_are_the_episodes_own_as_far_as_the_ring_reaches(lengths, capacity, is_reloaded):
    replay = filled(lengths, windows := Windows(2, frames=4), capacity)
    state = replay.state_dict()
    state |= replay.rows_at(np.arange(state["written"] - state["oldest"]))
    if is_reloaded:
        (replay := Replay(SPEC, capacity, windows)).load_state_dict(state)
    rows = replay.sample(200)
    now = rows.obs[0].numpy()
    stacks = np.column_stack([rows.earlier_obs[0], now])
    oldest = now // 1000 * 1000 if capacity == 1000 else stacks[:, 0]
    assert (stacks == np.maximum(now[:, None] - [3, 2, 1, 0], oldest[:, None])).all()
    assert (np.diff(now)[rows.follows[1:]] == 1).all()


@given(LENGTHS, st.integers(1, 12), st.integers(1, 200), st.sampled_from([20, 1000]))
def test_a_row_follows_only_the_step_before_it_in_its_window(lengths, length, count, capacity):
    rows = filled(lengths, Windows(length), capacity).sample(count)
    obs, follows = rows.obs[0].numpy(), rows.follows.numpy()
    assert (len(rows), rows.window, rows.weight.tolist()) == (count, length, [1] * count)
    assert (np.diff(obs)[follows[1:]] == 1).all()
    is_inside = (np.arange(count) % length > 0) & (obs % 1000 > 0)
    assert (follows == is_inside if capacity == 1000 else follows <= is_inside).all()


@given(LENGTHS)
def test_a_row_counts_once_the_memory_has_its_whole_burn_in_or_episode(lengths):
    rows = filled(lengths, Windows(8, burn_in=4)).sample(160)
    assert not rows.follows[::8].any()
    for part in np.split(np.arange(160), np.flatnonzero(~rows.follows)[1:]):
        obs = rows.obs[0][part].numpy()
        assert (np.diff(obs) == 1).all()
        has_seen_enough = np.arange(len(part)) >= np.minimum(obs % 1000, 4)
        assert (rows.weight[part] > 0).tolist() == has_seen_enough.tolist()


@pytest.mark.parametrize(
    ("length", "burn_in"), [(1, 0), (2, 0), (3, 0), (7, 0), (50, 0), (4, 2), (11, 5), (32, 16)]
)
def test_every_step_counts_as_much_in_short_episodes_as_in_long(length, burn_in):
    rows = filled([1, 2, 7, 30], Windows(length, burn_in)).sample(400_000)
    _, which = np.unique(rows.obs[0], return_inverse=True)
    np.testing.assert_allclose(np.bincount(which, rows.weight), np.full(40, 10_000), rtol=0.05)


@pytest.mark.parametrize("windows", [Windows(4), Windows(8, burn_in=4)])
def test_equal_observations_of_other_episodes_make_no_trace(windows):
    replay = Replay(SPEC, 99, windows)
    replay.add(Rollout(Transitions.empty(SPEC, 8), np.zeros(8, int), np.ones(8, bool)))
    assert run_starts(replay.sample(16).follows, 4).tolist() == list(range(16))


def test_runs_by_hand():
    follows = torch.tensor([0, 1, 1, 1, 1, 0, 0, 1]).bool()
    assert run_starts(follows, 3).tolist() == [0, 0, 0, 3, 3, 5, 6, 6]


@pytest.mark.parametrize("horizon", [1, 2.5, 8])
def test_the_steps_to_a_goal_are_geometric(horizon):
    rows = filled([600], Windows(goal_horizon=horizon)).sample(50_000)
    steps = (rows.later_obs[0] - rows.obs[0])[rows.obs[0] < 500]
    wanted = (1 - 1 / horizon) ** np.arange(4) / horizon
    shares = np.bincount(steps, minlength=5) / len(steps)
    np.testing.assert_allclose(shares[:5], [0, *wanted], atol=0.01)
    assert steps.float().mean() == pytest.approx(horizon, rel=0.03)


@given(LENGTHS, st.integers(1, 7), st.lists(st.integers(1, 20), min_size=1, max_size=8))
def test_a_feed_hands_out_each_window_once_and_from_its_start(lengths, length, sizes):
    windows, feed = Windows(length, frames=2, goal_horizon=3), Feed("cpu")
    replay, spans = filled(lengths, windows), [windows.count_in(size) * length for size in sizes]
    for _ in range(2):
        feed.put(block := replay.sample(sum(spans)))
        batches = []
        for size in sizes:
            feed.advance(size)
            batches.append(feed.sample(size))
        for batch, start, size in zip(batches, np.cumsum([0, *spans[:-1]]), sizes, strict=True):
            assert (batch.window, bool(batch.follows[0])) == (length, False)
            batch.map(np.testing.assert_array_equal, block[start : start + size])
        with pytest.raises(AssertionError, match="has run out"):
            feed.advance(1)
