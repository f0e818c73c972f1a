from dataclasses import dataclass, field

import pytest

from sfdist.base.errors import InputError
from sfdist.config.schema import Probability
from sfdist.learning.method import Method
from sfdist.learning.settings import all_settings, checked_settings


@dataclass(frozen=True)
class Settings:
    width: int
    share: Probability = 0.5
    layers: list[int] = field(default_factory=lambda: [4, 4])

    def __post_init__(self):
        if self.width == 13:
            raise ValueError("the width may not be 13")


class Undecorated(Settings):
    depth: int = 2


def test_values_take_their_fields_types_and_the_rest_their_defaults():
    found = checked_settings(Settings, {"width": 3.0, "share": 1})
    assert found == Settings(3, 1.0, [4, 4])
    assert (type(found.width), type(found.share)) == (int, float)


def test_a_checkpoint_holds_the_defaults_too_and_gives_the_same_settings():
    saved = all_settings(Settings, {"width": 3, "layers": (2,)})
    assert saved == {"width": 3, "share": 0.5, "layers": [2]}
    assert checked_settings(Settings, saved) == Settings(3, layers=[2])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, r"^method.kwargs.width: has no default, so give it$"),
        ({"widht": 3}, r"^method.kwargs.widht: the method has no such setting\..*width"),
        ({"q": 3}, r"no such setting\. It takes width, share, layers\.$"),
        ({"width": 2.5}, r"^method.kwargs.width: should be a valid integer.*, not 2.5$"),
        ({"width": 3, "share": 2}, r"^method.kwargs.share: should be less .* 1, not 2$"),
        ({"width": 3, "share": float("nan")}, r"^method.kwargs.share: .*, not nan$"),
        ({"width": 3, "layers": [1, "a"]}, r"^method.kwargs.layers: .*, not 'a'$"),
        ({"width": 13}, r"^method.kwargs: the width may not be 13$"),
        ({"share": -1}, r"^method.kwargs.width: .*\nmethod.kwargs.share: "),
    ],
)
def test_a_bad_value_is_refused_by_its_key(values, message):
    with pytest.raises(InputError, match=message):
        checked_settings(Settings, values)


def test_a_method_with_no_settings_says_so():
    assert all_settings(Method.Settings, {}) == {}
    with pytest.raises(InputError, match=r"It takes none\."):
        checked_settings(Method.Settings, {"width": 3})


def test_a_subclass_whose_fields_would_be_ignored_is_refused():
    with pytest.raises(InputError, match="Undecorated must be a @dataclass"):
        checked_settings(Undecorated, {"width": 3})
