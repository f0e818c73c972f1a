import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

from sfdist.base.errors import InputError
from sfdist.data.observations import ObservationLayout
from sfdist.data.spaces import space_from_json, space_to_json

leaves = st.sampled_from(
    [
        spaces.Discrete(3, start=-5),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [-1, 7]]),
        spaces.MultiBinary(3),
        spaces.MultiBinary((2, 2)),
        spaces.Box(0, 255, (4, 4, 3), np.uint8),
        spaces.Box(np.array([-np.inf, 0.1]), np.array([0.3, np.inf]), dtype=np.float64),
        spaces.Box(-np.inf, np.inf, ()),
        spaces.Box(0, 2**62 + 1, (2,), np.int64),
        spaces.Box(0, 1, (2,), bool),
    ]
)
trees = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["z", "a", 3]), inner, min_size=1).map(
            lambda items: spaces.Dict(list(items.items()))
        )
    ),
    max_leaves=5,
)


@given(trees)
def test_a_space_survives_strict_json(space):
    loaded = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert loaded == space
    assert ObservationLayout(loaded).dtype == ObservationLayout(space).dtype


@given(trees, st.integers(0, 99))
def test_observations_are_stored_without_loss(space, seed):
    space.seed(seed)
    layout, obs = ObservationLayout(space), space.sample()
    (row,) = layout.pack([obs])
    back = layout.join(np.asarray(row[field]) for field in layout.fields)
    assert data_equivalence(back, layout.join(map(np.asarray, layout.split(obs))), exact=True)


def test_values_outside_the_declared_bounds_are_kept():
    assert ObservationLayout(spaces.MultiBinary(2)).pack([[0, 2]])["leaf0"].tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("space", "obs", "cause"),
    [
        (spaces.Box(0, 9, (2,), np.int32), [0.5, 1], "change when stored as int32"),
        (spaces.Box(0, 9, (2,), np.uint8), np.array([300, 1]), "change when stored as uint8"),
        (spaces.Box(0, 9, (2, 3)), np.zeros((3, 2)), r"shape is \(3, 2\)"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, "does not fit"),
    ],
)
def test_an_observation_that_would_be_mangled_is_refused(space, obs, cause):
    with pytest.raises(InputError, match=cause):
        ObservationLayout(space).record(obs)


def test_other_spaces_are_refused():
    with pytest.raises(InputError, match="Text observations are not supported"):
        ObservationLayout(spaces.Dict(mission=spaces.Text(9)))


def test_what_cannot_be_encoded_is_left_out_and_the_rest_keeps_its_place():
    inner = spaces.Tuple([spaces.Text(3), spaces.Discrete(5)])
    layout = ObservationLayout(spaces.Dict(a=inner, b=spaces.Sequence(spaces.Discrete(2))))
    assert layout.left_out == ["a.0 (Text)", "b (Sequence)"]
    loaded = ObservationLayout(space_from_json(space_to_json(layout.space)))
    assert list(loaded.unpack(loaded.pack([{"a": ("abc", 4), "b": ()}]))) == [{"a": ((), 4)}]
