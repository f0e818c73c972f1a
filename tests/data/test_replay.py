import itertools

import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import recfunctions

from sfdist.data.actions import DiscreteActions
from sfdist.data.observations import ObservationLayout
from sfdist.data.replay import Replay
from sfdist.data.sampling import TraceSampler, trace_starts
from sfdist.data.transitions import EnvSpec, Rollout, Transitions

SPEC = EnvSpec(ObservationLayout(spaces.Discrete(10**6)), DiscreteActions(300), 1)


class Streams:
    """Environments whose observations are all distinct, with a record of each true step."""

    def __init__(self, rng, end_chance):
        self.rng, self.end_chance = rng, end_chance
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
    rest = (rows.action, rows.cumulants[:, 0], rows.task[:, 0], rows.terminated, rows.truncated)
    steps = zip(rows.obs["leaf0"], rows.next_obs["leaf0"], *rest, strict=True)
    return {step[0]: step for step in steps}


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=8), min_size=1, max_size=25),
    st.integers(16, 60),
    st.sampled_from([0, 0.3, 1]),
)
def test_every_sampled_row_happened_and_the_newest_are_all_there(rollouts, capacity, end_chance):
    rng = np.random.default_rng(0)
    replay, streams = Replay(SPEC, capacity, rng, TraceSampler(1)), Streams(rng, end_chance)
    for env_ids in rollouts:
        rollout = streams.rollout(sorted(env_ids))
        replay.add(rollout)
        sampled = as_steps(replay.sample(1500))
        assert as_steps(rollout.transitions).items() <= sampled.items() <= streams.truth.items()
        assert len(sampled) == len(replay)


def test_traces_keep_every_step_equally_likely_and_join_only_true_neighbours():
    rng = np.random.default_rng(0)
    replay, streams = Replay(SPEC, 60, rng, TraceSampler(4)), Streams(rng, end_chance=0.2)
    for _ in range(9):
        replay.add(streams.rollout([0] * 6 + [1] * 6))
    rows = replay.sample(100_000)
    _, counts = np.unique(rows.obs["leaf0"], return_counts=True)
    np.testing.assert_allclose(counts, len(rows) / len(replay), rtol=0.1)
    starts = trace_starts(rows, 4)
    joined = np.flatnonzero(starts != np.arange(len(rows)))
    assert len(joined) > len(rows) / 3
    assert (rows.obs[joined] == rows.next_obs[joined - 1]).all()
    assert not (rows.terminated | rows.truncated)[joined - 1].any()
    assert np.bincount(starts).max() == 4


def test_an_observation_takes_one_row_even_across_rollouts():
    rng = np.random.default_rng(0)
    replay, streams = Replay(SPEC, 1000, rng, TraceSampler(1)), Streams(rng, end_chance=0)
    for _ in range(400):
        replay.add(streams.rollout([0, 1]))
    assert len(replay) == 800  # 1,600 rows, were each step to hold both its observations


@given(st.integers(16, 200), st.sampled_from([0, 0.2]))
def test_a_goal_lies_later_in_the_same_episode(capacity, end_chance):
    rng = np.random.default_rng(0)
    replay, streams = (
        Replay(SPEC, capacity, rng, TraceSampler(1, mean_steps_to_goal=4)),
        Streams(rng, end_chance),
    )
    for _ in range(20):
        replay.add(streams.rollout([0, 0, 0, 1, 1]))
    rows, distances = replay.sample(300), set()
    for obs, goal in zip(rows.obs["leaf0"], rows.later_obs["leaf0"], strict=True):
        for steps in itertools.count(1):
            obs = streams.truth[obs][1]  # a KeyError, were the episode to end before the goal
            if obs == goal:
                distances.add(steps)
                break
    assert distances >= {1, 2}


@given(st.integers(16, 120), st.integers(1, 4), st.sampled_from([0, 0.3]))
def test_the_shares_of_a_saved_ring_hold_each_of_its_steps_once(capacity, shares, end_chance):
    rng = np.random.default_rng(0)
    replay, streams = Replay(SPEC, capacity, rng, TraceSampler(1)), Streams(rng, end_chance)
    for _ in range(12):
        replay.add(streams.rollout([0, 0, 1, 2, 2, 2]))
    parts = [Replay(SPEC, 200, rng, TraceSampler(1)) for _ in range(shares)]
    for share, part in enumerate(parts):
        part.take_share(replay.state_dict(), share, shares)
    found = [as_steps(part.sample(3000)) for part in parts if len(part)]
    assert sum(map(len, found)) == len(replay)
    assert {k: v for steps in found for k, v in steps.items()} == as_steps(replay.sample(3000))


@given(st.integers(16, 120), st.integers(16, 120))
def test_a_ring_loaded_at_another_size_holds_true_steps_and_goes_on(before, after):
    rng = np.random.default_rng(0)
    replay, streams = Replay(SPEC, before, rng, TraceSampler(1)), Streams(rng, end_chance=0.2)
    for _ in range(12):
        replay.add(streams.rollout([0, 0, 1, 2]))
    resized = Replay(SPEC, after, rng, TraceSampler(1))
    resized.load_state_dict(replay.state_dict())
    assert len(resized) == len(replay) or after < before
    resized.add(rollout := streams.rollout([0, 1, 2]))
    sampled = as_steps(resized.sample(3000)).items()
    assert as_steps(rollout.transitions).items() <= sampled <= streams.truth.items()


def test_sampling_is_uniform_over_steps():
    rng = np.random.default_rng(0)
    replay = Replay(SPEC, 100, rng, TraceSampler(1))
    replay.add(Streams(rng, end_chance=0.5).rollout([0] * 20))
    _, counts = np.unique(replay.sample(200_000).obs["leaf0"], return_counts=True)
    np.testing.assert_allclose(counts, np.full(20, 10_000), rtol=0.04)


def test_a_saved_ring_is_read_by_the_names_of_its_fields():
    rng = np.random.default_rng(0)
    replay, streams = Replay(SPEC, 16, rng, TraceSampler(1)), Streams(rng, end_chance=0.3)
    for _ in range(9):
        replay.add(streams.rollout([0, 1]))
    state = replay.state_dict()
    reordered = recfunctions.repack_fields(state["rows"][list(state["rows"].dtype.names[::-1])])
    for capacity in (16, 99):
        (loaded := Replay(SPEC, capacity, rng, TraceSampler(1))).load_state_dict(
            state | {"rows": reordered}
        )
        assert as_steps(loaded.sample(999)) == as_steps(replay.sample(999))
