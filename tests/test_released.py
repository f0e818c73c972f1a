"""Runs that a release left unfinished: each optimiser, kind of features and baseline.

What a resumed run holds is compared with the files, which are read here without `upgrade`.
"""

import json
import shutil

import numpy as np
import pytest
import runs
import safetensors.numpy
from numpy.testing import assert_equal

import sfdist
from sfdist.base.state import from_bytes
from sfdist.learning.schedules import FallingRate
from sfdist.training.plan import Plan
from sfdist.training.saved_run import SavedRun

FORMAT_2, FORMAT_5 = (
    sorted(runs.ROOT.glob(f"tests/fixtures/format-{number}-unfinished/*")) for number in (2, 5)
)
OLD_FB, FOR_GOALS = ("fb", "fb_data", "fb_continuous_data"), ("hilp",)  # of format 5


def each_of(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda p: f"{p.parent.name}/{p.name}")


def config_of(run_dir, *settings):
    data = [f"data.path={path}" for path in run_dir.glob("data.npz")]
    return sfdist.load_config(run_dir / "config.yaml", f"run_dir={run_dir}", *data, *settings)


def resumed(folder):
    plan = Plan.check(config_of(folder), SavedRun.latest(folder))
    return plan, plan.learner(plan.shard(0))


def newest(folder, name):
    return max(folder.glob(f"checkpoints/*/{name}"))


def saved_weights(folder):
    return safetensors.numpy.load_file(newest(folder, "agent.safetensors"))


def assert_holds(found, saved):
    """Later formats have more buffers, and take in a floor that was added to each variance."""
    assert saved
    for name, array in saved.items():
        is_older = name.endswith(".variance") and f"{name[:-8]}usual_range" not in saved
        assert_equal(found[name], array.astype(float) + 1e-12 if is_older else array, name)


def assert_moments_of_format_2(found, saved, names):
    """By each weight's place among the names. SOAP's are joined, with its matrices numbered."""
    if "tensors" not in saved:
        assert_moments(found, {names[int(place)]: each for place, each in saved.items()})
        return
    moments = [found[name] for name in names if name in found]
    joined = {key: np.concatenate([each[key] for each in moments]) for key in ("mean", "square")}
    for number, matrix in enumerate(each for each in moments if len(each) > 3):
        joined |= {key.replace(" ", f" {number} "): v for key, v in matrix.items() if " " in key}
    assert_equal(joined, saved["tensors"])
    assert {int(each["step"]) for each in moments} == {saved["steps"]}


def assert_moments(found, saved):
    """A weight that has had no gradient has none in the file, and an empty one none here."""
    saved = {name: each for name, each in saved.items() if all(map(np.size, each.values()))}
    assert_equal({name: found[name] for name in saved}, saved)
    assert not any(each["step"] for name, each in found.items() if name not in saved)


def moments_of(state, part, *steps):
    """Those of a weight are with each of the steps that train it."""
    merged = {}
    for step in (state["steps"][name] for name in steps if name in state["steps"]):
        for name, moments in step["optimiser"].items():
            assert_equal(merged.setdefault(name.removeprefix(f"{part}."), moments), moments)
    return merged


@each_of(FORMAT_2)
def test_its_agent_acts_the_same(folder):
    agent = sfdist.load(folder)
    for case in json.loads((folder / "expected.json").read_text()):
        obs, w = case["obs"], case["w"]
        assert {choice: agent.act(obs, w, choice) for choice in case["actions"]} == case["actions"]
        if "psi" in case:
            found = agent.successor_features(obs, w)
            np.testing.assert_allclose(found, case["psi"], rtol=1e-4, atol=1e-5)


@each_of(FORMAT_2 + FORMAT_5)
def test_its_learner_holds_what_the_files_do_and_then_learns(folder):
    (_, learner), saved = resumed(folder), from_bytes(newest(folder, "learner.npz").read_bytes())
    state, before, psi = learner.state_dict(), learner.model.weights(), saved.get("psi", saved)
    steps, main = state["steps"], state["methods"]["main"]
    assert state["updates"] == saved["updates"]
    assert_holds(before, saved_weights(folder))
    assert_holds(main, {f"target.{name}": array for name, array in psi["target"].items()})
    assert_equal([main["target_square"], main["extremes"]], [psi["target_square"], psi["bounds"]])
    assert steps["psi"]["rate"] == psi["rate"]

    if folder in FORMAT_2:
        weights = dict(learner.model.psi.named_parameters())
        names = [name for name in psi["target"] if name in weights]
        # Transferred state features are frozen, and have no optimiser.
        frozen = {str(place) for place, name in enumerate(names) if "encoder.states." in name}
        assert not any(psi["optimiser"][key]["exp_avg_sq"].any() for key in frozen)
        moments = {key: each for key, each in psi["optimiser"].items() if key not in frozen}
        assert_moments_of_format_2(moments_of(state, "psi", "psi"), moments, names)
    for part in saved.keys() & {"psi", "actor", "support"}:
        assert steps[part]["rate"] == saved[part]["rate"]
        assert_moments(moments_of(state, part, part), saved[part]["optimiser"])
    if features := saved.get("features"):
        own, moments = state["methods"]["features"], features["optimiser"]
        for name, rate in zip(["features", "refit"], features["rates"], strict=True):
            if name in steps and learner.model.features.has_tasks:
                assert steps[name]["rate"] == rate
            elif name in steps:  # it now ends before the freeze, but goes on from where it was
                now, then = (FallingRate(**each) for each in (steps[name]["rate"], rate))
                assert (now.peak, now.first) == (then.peak, then.first)
                assert now.at(saved["updates"]) == pytest.approx(then.at(saved["updates"]))
        totals = "reward_square_sum", "rewarded_rows", "rows_seen"
        assert [own.get(name, 0) for name in totals] == features["totals"]
        found = moments_of(state, "features", "features", "refit")
        if folder in FORMAT_2:
            names = [name for name, _ in learner.model.features.named_parameters()]
            assert_moments_of_format_2(found, moments, names)
        else:
            assert_moments(found, {} if folder.name in OLD_FB else moments)

    learner.train(20)
    after = learner.model.weights()
    for step in (each for each in learner.steps if each.is_learning(learner.updates - 1)):
        names = [name for name in step.optimiser.state if name in before]
        moved = sum(np.linalg.norm(after[name] - before[name]) for name in names)
        assert not names or 1e-3 < moved < np.inf, step.name
    assert any(np.linalg.norm(after[k] - before[k]) > 1e-3 for k in steps["psi"]["optimiser"])


def saved_rows(folder, saved):
    """Each position's record, and how far on its next is. Later pieces correct earlier ones."""
    if "segments" not in saved:  # by their slots
        count = len(saved["rows"])
        positions = range(saved["written"] - count, saved["written"])
        return {p: (saved["rows"][p % count], saved["rows_to_next"][p % count]) for p in positions}
    found, segments = {}, [from_bytes((folder / n).read_bytes()) for n, _ in saved["segments"]]
    for piece in [*segments, saved]:
        positions = [*piece["changed"].tolist(), *range(*piece["span"])]
        found |= zip(positions, zip(piece["rows"], piece["rows_to_next"], strict=True), strict=True)
    return {position: found[position] for position in range(saved["oldest"], saved["written"])}


@each_of([each for each in FORMAT_2 + FORMAT_5 if not (each / "data.npz").exists()])
def test_its_replay_holds_the_rows_of_the_files(folder):
    plan, _ = resumed(folder)
    for index in range(plan.config.replay.shards):
        saved = from_bytes(newest(folder, f"replay-{index}.npz").read_bytes())
        replay, wanted = plan.shard(index), saved_rows(folder, saved)
        state, found = replay.state_dict(), replay.rows_at(np.array(list(wanted)))
        assert list(range(state["oldest"], state["written"])) == list(wanted)
        assert_equal(state["newest_position"], saved["newest_position"])
        rows, rows_to_next = map(np.array, zip(*wanted.values(), strict=True))
        assert len(replay) == np.count_nonzero(rows_to_next) > 0
        assert_equal(found["rows_to_next"], rows_to_next)
        for name in found["rows"].dtype.names:
            assert found["rows"][name].tobytes() == rows[name].tobytes(), name


@each_of(FORMAT_2 + FORMAT_5)
def test_only_a_run_whose_training_is_gone_has_a_notice(folder):
    is_gone = folder in FORMAT_5 and folder.name in OLD_FB + FOR_GOALS
    assert (SavedRun.latest(folder).notice is not None) == is_gone


@pytest.mark.slow
@each_of([each for each in FORMAT_5 if each.name in OLD_FB + FOR_GOALS])
def test_such_a_run_trains_on_as_plain_successor_features(folder, tmp_path, capsys):
    run_dir, before = shutil.copytree(folder, tmp_path / "run"), saved_weights(folder)
    plan, learner = resumed(run_dir)
    assert plan.spec.method in ("usfa", "actor_critic")
    landmarks = {name: array for name, array in before.items() if name.startswith("landmarks.")}
    assert_holds(learner.model.weights(), landmarks)
    assert learner.model.landmarks.count == landmarks["landmarks.phi"].any(1).sum() > 0

    sfdist.train(config_of(run_dir))
    said, after = " ".join("".join(capsys.readouterr()).split()), saved_weights(run_dir)
    assert "It trains on as plain successor features of its phi" in said
    assert ("whose B now stays as it is" in said) == (folder.name in OLD_FB)
    assert after["landmarks.phi"].any()
    head = next(name for name in before if name.startswith("psi.") and "head.weight" in name)
    assert np.linalg.norm(after[head] - before[head]) > 1e-3
    if folder.name in OLD_FB:  # with its encoder's moments
        assert_holds(after, {k: v for k, v in before.items() if k.startswith("features.kind.")})
    if not plan.data:
        old, new = (SavedRun.latest(each).shard(0)["rows"]["obs"] for each in (folder, run_dir))
        assert new[: len(old)].tobytes() == old.tobytes()


@pytest.mark.slow
@each_of(FORMAT_2)
def test_it_goes_on_to_its_end(folder, tmp_path):
    run_dir = shutil.copytree(folder, tmp_path / "run")
    here = "collectors.count=0", "replay.shards=1"
    summary = sfdist.train(sfdist.load_config(run_dir / "config.yaml", *here)).summary
    assert summary["updates"] == 250
    runs.assert_one_history(run_dir, 1000)
