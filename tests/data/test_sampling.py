"""Each observation is 1,000 times its episode's number, plus its step."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sfdist.data.actions import DiscreteActions
from sfdist.data.observations import ObservationLayout
from sfdist.data.replay import Replay
from sfdist.data.sampling import SequenceSampler, StackSampler, trace_starts
from sfdist.data.transitions import EnvSpec, Rollout, Transitions

SPEC = EnvSpec(ObservationLayout(spaces.Discrete(10**6)), DiscreteActions(2), 1)
LENGTHS = st.lists(st.integers(1, 30), min_size=1, max_size=8)


def filled(lengths, sampler, capacity=1000):
    """The episodes are played side by side, three steps at a time."""
    replay = Replay(SPEC, capacity, np.random.default_rng(0), sampler)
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
    replay = filled(lengths, sampler := StackSampler(2, frames=4), capacity)
    if is_reloaded:
        state, replay = replay.state_dict(), Replay(SPEC, capacity, replay.rng, sampler)
        replay.load_state_dict(state)
    rows = replay.sample(200)
    now = rows.obs["leaf0"]
    stacks = np.column_stack([rows.earlier_obs["leaf0"], now])
    oldest = now // 1000 * 1000 if capacity == 1000 else stacks[:, 0]
    assert (stacks == np.maximum(now[:, None] - [3, 2, 1, 0], oldest[:, None])).all()
    assert (np.diff(now)[rows.follows[1:]] == 1).all()


@given(LENGTHS)
def test_a_sequence_is_in_order_and_has_its_whole_burn_in(lengths):
    rows = filled(lengths, SequenceSampler(16, steps=4)).sample(160)
    assert not rows.follows[::16].any()
    for part in np.split(np.arange(160), np.flatnonzero(~rows.follows)[1:]):
        obs, is_burn_in = rows.obs["leaf0"][part], rows.is_burn_in[part]
        assert (np.diff(obs) == 1).all()
        assert is_burn_in.tolist() == sorted(is_burn_in, reverse=True)
        assert len(learned := obs[~is_burn_in]) <= 4
        assert not len(learned) or is_burn_in.sum() == min(learned[0] % 1000, 4)


@pytest.mark.parametrize("sampler", [SequenceSampler(1000, steps=5), SequenceSampler(32, steps=16)])
def test_every_step_is_learned_from_as_often_in_short_episodes_as_in_long(sampler):
    rows = filled([1, 2, 7, 30], sampler).sample(100_000)
    _, counts = np.unique(rows.obs["leaf0"][~rows.is_burn_in], return_counts=True)
    assert counts.tolist() == pytest.approx([counts.mean()] * 40, rel=0.1)


@pytest.mark.parametrize("sampler", [StackSampler(4), SequenceSampler(8, steps=4)])
def test_equal_observations_of_other_episodes_make_no_trace(sampler):
    rows = filled([1] * 8, sampler).sample(16)
    rows.obs[:] = rows.next_obs[:] = 0
    assert trace_starts(rows, 4).tolist() == list(range(16))
