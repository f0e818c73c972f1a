import json
import math
import shutil
import warnings

import learners
import numpy as np
import pytest
import runs
import torch
from hypothesis import given
from hypothesis import strategies as st

import sfdist
from sfdist import cli
from sfdist.agent.region import is_outside
from sfdist.base.errors import SfdistWarning
from sfdist.data.batch import Batch
from sfdist.data.transitions import Transitions

AXES = "tasks.kind=fixed", "learner.z_spread=0"


def model_of(*settings):
    spec = runs.plan(*settings).spec
    return runs.random_snapshot(spec).to_model(spec)


def at(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


@pytest.mark.parametrize(
    ("settings", "inside", "outside"),
    [
        ((), [0, 135, 225], []),
        (("tasks.kind=simplex",), [0, 45, 90], [-10, 100, 225]),
        (AXES, [0, 90], [20, 45, 180]),
        (("tasks.kind=fixed",), [-15, 15, 100], [-60, 180]),
        ((*AXES, "learner.z_tasks=simplex"), [0, 45], [-10, 180]),
        ((*AXES, "learner.z_tasks=sphere"), [45, 225], []),
        (("tasks.kind=toys:Cone", "tasks.kwargs.width=0.2"), [0, 5], [90, 180]),
    ],
)
def test_trust_follows_the_settings(settings, inside, outside):
    trust = model_of(*settings).trust(at(*map(float, inside + outside)))
    assert (trust[: len(inside)] > 0.99).all()
    assert is_outside(trust[len(inside) :]).all()


def test_trust_falls_by_hand():
    model = model_of("tasks.kind=fixed", f"learner.z_spread={math.tan(math.radians(10))}")
    assert model.trust(at(-10.0, -40, -70)).tolist() == pytest.approx([1, 1 / 2, 1 / 5], abs=1e-3)


@given(st.sampled_from(["fixed", "simplex"]), st.sampled_from([0, 0.1, 0.5]), st.integers(0, 99))
def test_nearly_every_trained_z_is_trusted(kind, spread, seed):
    plan, rng = (
        runs.plan(f"tasks.kind={kind}", f"learner.z_spread={spread}"),
        np.random.default_rng(seed),
    )
    method, rows = learners.fed(plan)[0].method, Transitions.empty(plan.spec.env, 400)
    rows.task[:] = method.tasks.sample(rng, 400)
    torch.manual_seed(seed)
    assert is_outside(method.model.trust(method.draw_z(Batch.of(rows)))).float().mean() < 0.1


def test_a_promise_at_an_untrained_z_is_not_believed(monkeypatch):
    def psi(obs, z):
        """The axes' policies earn 1 by the second action. Any other z claims 9 by the first."""
        is_axis = (z.amax(-1) == 1)[..., None, None]
        return torch.where(
            is_axis, torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[9.0, 0], [0, 0]])
        )

    model, w = model_of(*AXES), at(-60.0)
    monkeypatch.setattr(model.psi, "forward", psi)
    chosen = {c: model.choose([torch.zeros(1)], w, c) for c in (None, "task", "training", "both")}
    assert [choice.action.item() for choice in chosen.values()] == [1, 0, 1, 0]
    assert chosen[None].psi[0].tolist() == pytest.approx([1, 0], abs=0.05)


def test_an_agent_says_once_that_a_task_lies_outside(fork_run):
    agent = sfdist.load(fork_run.run_dir)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent.act(0, [1, 3])
        assert not caught
        for _ in range(2):
            agent.act_batch([0, 0], [[1, 0], [2, -1]])
    (warning,) = caught
    assert warning.category is SfdistWarning
    assert "w = [2.0, -1.0] lies outside" in str(warning.message)


def test_predicted_returns_by_hand(fork_run):
    # Each end is two steps from the middle, and the discount is a half.
    agent = sfdist.load(fork_run.run_dir)
    np.testing.assert_allclose(agent.predicted_returns(0, [7, 0]), [0.5, 0], atol=0.05)
    np.testing.assert_allclose(agent.predicted_returns(0, [0.1, 1]), [0, 0.5], atol=0.05)


def test_psi_stays_within_what_phi_can_sum_to(fork_run):
    agent = sfdist.load(fork_run.run_dir)
    psi = [
        agent.successor_features(s, z) for s in range(-2, 3) for z in at(*np.arange(0.0, 360, 20))
    ]
    assert (np.min(psi), np.max(psi)) == (0, 1)


@pytest.mark.slow
def test_playing_the_axes_can_teach_the_whole_sphere(tmp_path):
    settings = (*AXES, "learner.z_tasks=sphere", "total_steps=4000", f"run_dir={tmp_path}")
    summary = sfdist.train(runs.small(*settings)).summary
    assert min(min(row["task"]) for row in summary["tasks"]) < 0
    for row in (row for row in summary["tasks"] if row["candidates"] == "task"):
        assert row["return"] == pytest.approx(max(0, *row["task"]) / 2)  # or it never leaves
    assert sfdist.load(tmp_path).training_tasks.shape == (2 + 16, 2)
    played = runs.plan(*settings).collector(0).collect(200)[0].transitions.task
    assert set(map(tuple, played)) == {(1, 0), (0, 1)}


@pytest.mark.parametrize("setting", ["baseline=per_task", "features.kind=hilp"])
def test_z_tasks_is_refused_where_it_would_change_nothing(setting):
    with pytest.raises(sfdist.SfdistError, match=r"learner\.z_tasks"):
        runs.plan(setting, "learner.z_tasks=sphere")


def test_a_released_agent_keeps_its_candidates_and_can_be_evaluated_as_trusted(tmp_path):
    run_dir = shutil.copytree(runs.ROOT / "tests/fixtures/format-1", tmp_path / "run")
    assert cli.main(["evaluate", str(run_dir)]) == 0
    summary = json.loads(next((run_dir / "evaluate").iterdir()).read_text())
    assert (summary["candidates"], "eval/trusted/return" in summary) == ("both", True)
