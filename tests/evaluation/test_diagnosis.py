import json

import numpy as np
import pytest
import runs
from hypothesis import given
from hypothesis import strategies as st

import sfdist
from sfdist.data.tally import Tally
from sfdist.evaluation.diagnosis import advice, why_not_learned

SIMPLEX = "tasks.kind=simplex"


def episode(cumulants, task, ends):
    age = np.arange(len(cumulants)) + 1
    return Tally.of(np.array(cumulants), np.array(task), ends & (age == age[-1]), age)


@given(st.integers(0, 999), st.integers(1, 19))
def test_tallies_add_up_and_survive_json(seed, cut):
    rng = np.random.default_rng(seed)
    steps = *rng.integers(-1, 2, (2, 20, 3)), rng.random(20) < 0.1, rng.integers(1, 99, 20)
    first, rest = (Tally.of(*(each[part] for each in steps)) for part in np.s_[:cut, cut:])
    first = Tally.from_json(json.loads(json.dumps(first.to_json(), allow_nan=False)))
    assert first.plus(rest).to_json() == Tally.of(*steps).to_json()


@pytest.mark.parametrize(
    ("tally", "settings", "keys"),
    [
        (episode([[-1, 0]] * 200, [1, 1], False), "", ["tasks.kind=simplex", "gamma=0.99"]),
        (
            episode([[-1, 0]] * 9, [1, 1], True),
            f"{SIMPLEX} learner.z_tasks=sphere",
            ["z_tasks=simplex"],
        ),
        (episode([[-1, 0]] * 199 + [[-50, 0]], [1, 1], True), SIMPLEX, ["gamma=0.99"]),
        (episode([[-1, 1]] * 200, [1, 1], False), SIMPLEX, []),
        (episode([[-(0.9**t), 0] for t in range(200)], [1, 1], False), SIMPLEX, []),
        (episode([[0, 0]] * 400 + [[0, 1]], [1, 1], True), "", []),
        (episode([[-1, 0]] * 200, [1, 1], False), f"{SIMPLEX} gamma=0.99", []),
        (episode([[-1, 0]] * 20, [1, 1], True), SIMPLEX, []),
        (episode([[0, 0]] * 9 + [[-1, 1]], [-1, 1], True), "", []),
        (episode([[0, 0]] * 400 + [[0, 1]] * 10, [1, 1], True), "", ["gamma=0.995"]),
        (episode([[0, 0]] * 9, [1, 1], True), "", ["total_steps"]),
    ],
)
def test_advice_by_hand(tally, settings, keys):
    found = advice(tally, sfdist.load_config(None, *settings.split())).values()
    assert [key in text for key, text in zip(keys, found, strict=True)] == [True] * len(keys)


@pytest.mark.parametrize(
    ("score", "ends", "lead", "why"),
    [
        (0.3, True, [9], "returns 3, where 10 is"),
        (0.9, False, [0], None),
        (None, False, [9], "time limit"),
        (None, True, [1, -1, 1, -0.5], "random actions"),
        (None, True, [1, 2, 1, 3], None),
    ],
)
def test_why_an_agent_has_not_learned(score, ends, lead, why):
    scores = {"score": score, "return": 3, "regret": 7} if score else {}
    found = why_not_learned(scores, episode([[-1]] * 5, [1], ends), lambda: np.array(lead))
    assert why in found if why else found is None


@pytest.mark.slow
def test_mountain_car_is_told_what_to_set_and_that_it_did_not_learn(tmp_path, capsys):
    settings = "env.id=mo-mountaincar-v0", "gamma=0.95", f"run_dir={tmp_path}"
    summary = sfdist.train(runs.small(*settings)).summary
    early, closing = " ".join(capsys.readouterr().out.split()).split("Training is done")
    for key in ("tasks.kind=simplex", "gamma=0.99"):
        assert (early.count(key), closing.count(key)) == (1, 1)
    assert "seems not to have learned" in closing
    assert summary["eval/did_not_learn"] == 1


def test_a_sound_run_hears_nothing(fork_run):
    assert fork_run.summary["warnings"] == fork_run.summary["notes"] == []
