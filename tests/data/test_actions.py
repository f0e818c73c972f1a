import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sfdist.base.errors import InputError
from sfdist.data.actions import actions_from_json, actions_of
from sfdist.data.masks import checked_mask

BOXES = [
    spaces.Box(-2, 0.1, ()),
    spaces.Box(np.array([[0, -1e6], [5, 3]]), np.array([[1e-3, 1], [5, 4]]), dtype=np.float64),
    spaces.Box(0, 255, (3,), np.uint8),
]


@given(st.sampled_from(BOXES), st.integers(0, 999))
def test_an_action_is_in_its_space_and_comes_back(space, seed):
    actions = actions_from_json(json.loads(json.dumps(actions_of(space).to_json())))
    inner = (2 * actions.random(np.random.default_rng(seed), 5)).clip(-1, 1)
    taken = actions.to_env(inner)
    assert all(actions.one_to_env(each) in space for each in inner)
    again = actions.to_env(actions.from_env(taken.reshape(5, -1).astype(float)))
    np.testing.assert_allclose(again, taken, rtol=1e-6, atol=1e-6)


def test_scaling_by_hand():
    actions = actions_of(spaces.Box(np.float32([0, -4]), np.float32([10, 0])))
    assert actions.one_to_env([0.5, -1]).tolist() == [7.5, -4]
    with pytest.raises(InputError, match=r"action\[1\] .* outside"):
        actions.from_env(np.array([[1.0, -1], [1, 1]]))


@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_no_bound_is_refused_with_the_wrapper(high):
    with pytest.raises(InputError, match="TransformAction"):
        actions_of(spaces.Box(0, high, (1,)))


JOINT = [
    spaces.MultiDiscrete([3, 2], start=[1, -1]),
    spaces.MultiDiscrete([[4, 4], [4, 4]]),
    spaces.MultiDiscrete([9, 1, 30], start=[0, 5, -3], dtype=np.int16),
    spaces.MultiBinary((2, 2)),
    spaces.MultiBinary(100),
]


@given(st.sampled_from(JOINT), st.integers(0, 999))
def test_a_joint_action_is_in_its_space_comes_back_and_obeys_its_mask(space, seed):
    actions = actions_from_json(json.loads(json.dumps(actions_of(space).to_json())))
    rng = np.random.default_rng(seed)
    flags = tuple(rng.permutation(size) < rng.integers(1, size + 1) for size in actions.sizes)
    inner = actions.random_legal(rng, 20, np.tile(checked_mask(actions, flags), (20, 1)))
    assert all(actions.one_to_env(each) in space for each in inner.astype(actions.stored_dtype))
    taken = actions.to_env(inner).reshape(20, -1)
    assert (actions.from_env(taken.astype(float)) == inner).all()
    values = taken - np.ravel(getattr(space, "start", 0))
    assert all(legal[column].all() for legal, column in zip(flags, values.T, strict=True))


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (spaces.Discrete(3), [1.0, 0, 1], [0, 2]),
        (spaces.MultiDiscrete([3, 2]), [1, 0, 1, 0, 1], [1, 5]),
        (spaces.MultiDiscrete([3, 2]), [[1, 0, 1], [0, 1]], [1, 5]),
        (spaces.MultiDiscrete([3, 2]), np.eye(3, 2), [0, 3]),
        (spaces.MultiDiscrete([3, 2]), np.eye(3, 2).tolist(), [0, 3]),
        (spaces.MultiDiscrete([2, 2]), ([1, 1], [0, 1]), [1, 3]),
    ],
)
def test_masks_by_hand(space, mask, legal):
    assert np.flatnonzero(checked_mask(actions_of(space), mask)).tolist() == legal


@pytest.mark.parametrize(
    ("space", "mask", "cause"),
    [
        (spaces.MultiDiscrete([2, 3]), np.ones((3, 2)), r"the shape \[3, 2\]"),
        (spaces.MultiBinary(3), np.ones((2, 3)), r"the shape \[2, 3\]"),
        (spaces.Discrete(4), np.ones((2, 4)), r"network\.memory=stack"),
        (spaces.Discrete(3), [0, 0, 0], "allows no action"),
        (spaces.Discrete(3), [0, 1, 2], "must hold a 1"),
        (spaces.Discrete(3), [0, -np.inf, 0], "must hold a 1"),
        (spaces.Discrete(3), "yes", "must hold a 1"),
        (spaces.Discrete(3), [1, 1], "has 2 flags"),
        (spaces.MultiDiscrete([2, 2]), [1, 1, 0, 1], "could be for the combinations"),
        (spaces.MultiBinary(3), [1, 1, 0], r"2 \+ 2 \+ 2"),
        (spaces.MultiDiscrete([20, 20]), [1] * 20 + [0] * 20, "allows no action"),
    ],
)
def test_a_bad_mask_is_refused(space, mask, cause):
    with pytest.raises(InputError, match=cause):
        checked_mask(actions_of(space), mask)
