import numpy as np
import pytest
import runs

from sfdist.base.errors import SfdistError

GOOD = {"obs": [0, 1], "action": [8, 8], "next_obs": [1, 2], "reward": [0, 1]}


def examples(tmp_path, arrays, *settings):
    np.savez(tmp_path / "steps", **{k: v for k, v in arrays.items() if v is not None})
    path = f"evaluation.transitions={tmp_path}/steps.npz"
    return runs.plan("features.kind=reward", path, *settings).suite.tasks


def test_a_nested_observation_has_one_array_for_each_leaf(tmp_path):
    plan = runs.plan("env.id=toys:Nested-v0")
    rows = plan.collector(0).collect(5)[0].transitions
    names = ["grid", "rest.0", "rest.1", "rest.2", "rest.3"]
    arrays = {"action": rows.action - 1, "reward": np.ones(5)}
    for end in ("obs", "next_obs"):
        arrays |= {f"{end}.{name}": getattr(rows, end)[f"leaf{i}"] for i, name in enumerate(names)}
    found = examples(tmp_path, arrays, "env.id=toys:Nested-v0").rows
    assert (found.obs == rows.obs).all()
    assert (found.next_obs == rows.next_obs).all()
    assert (found.action == rows.action).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": None}, "has no array reward, only obs, action, next_obs"),
        ({"action": [0, 1]}, "actions are 7 to 8"),
        ({"obs": [[0, 1], [0, 1]]}, "does not fit the space"),
        ({"obs": np.array([{}, {}])}, "cannot be read as arrays of numbers"),
        ({"reward": 1}, "one row for each step"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, change, message):
    with pytest.raises(SfdistError, match=f"steps.npz: .*{message}"):
        examples(tmp_path, GOOD | change)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["evaluation.goals=[3]"], "3 is not in Discrete"),
        (["evaluation.goals=3"], r"a list of observations such as \[3\]"),
        (["evaluation.goals=all", "env.id=toys:Nested-v0"], "all needs a Discrete space"),
        (["evaluation.goals=all", "evaluation.reward=toys:nothing"], "give only one"),
        (["evaluation.reward=toys:missing"], "cannot import toys:missing"),
        (["evaluation.transitions=missing.npz"], "No such file"),
        (["features.kind=laplace"], "Did you mean laplacian"),
        (["features.kind=toys:Cone"], "must be a subclass of sfdist.Features"),
        (["features.kind=hilp", "features.warmup_steps=2000"], "leaves none"),
        (["features.kind=hilp", "features.freeze_after_steps=0"], "needs a features.source"),
        (["features.warmup_steps=5"], "is for learned features"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(SfdistError, match=message):
        runs.plan(*settings)
