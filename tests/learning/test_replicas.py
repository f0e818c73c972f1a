"""Several learners against each other, and against one on the same rows."""

import learners
import numpy as np
import pytest
import replicated
import runs
import stored

from sfdist.base.state import from_bytes
from sfdist.methods.usfa import Usfa

pytestmark = pytest.mark.slow
ADAM = "learner.precision=fp32", "learner.optimiser=adam"
KIT = "env.id=kit:Kit-v0", "total_steps=800", "evaluation.tasks=[[1, 0]]", *ADAM
BOX, FREE = "env.kwargs.actions=box", "features.dim=4"
CASES = {
    "plain": [],
    "masks": ["env.kwargs={masked: true, actions: factored}", "env.action_mask=info:legal"],
    "actor": [BOX],
    "gru": ["network.memory=gru"],
    "own psi": ["network.psi=kit:Routed"],
    **{kind: [f"features.kind={kind}"] for kind in ("reward", "model")},
    **{kind: [f"features.kind={kind}", FREE] for kind in ("laplacian", "hilp", "fb")},
    **{name: [f"baseline={name}"] for name in ("uvfa", "printed", "per_task")},
}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with replicated.group(tmp_path_factory.mktemp("pair"), 2) as train:
        yield train


def compare(train, settings, tolerances=((60, 1e-3), (200, 0.1))):
    """Each tolerance is a share of how far the weights have moved in so many updates.

    The gap is about 1e-6 until rounding breaks a tie between two actions, and then it grows.
    """
    model, blocks = learners.fed(runs.plan(*settings))[0].model, tolerances[-1][0] // 10
    before = model.weights()
    (weights, metrics, state), *others = train(settings, blocks)
    for other_weights, _, other_state in others:
        np.testing.assert_equal(other_weights, weights)
        np.testing.assert_equal(from_bytes(other_state), from_bytes(state))

    alone, metrics_alone, _ = replicated.trained(settings, blocks)
    names = [name for name, _ in model.named_parameters()]
    for updates, tolerance in tolerances:
        at = updates // 10 - 1
        moved, apart = (
            np.linalg.norm(np.concatenate([(alone[at][n] - other[n]).ravel() for n in names]))
            for other in (before, weights[at])
        )
        assert apart < tolerance * moved
        assert metrics[at] == pytest.approx(metrics_alone[at], rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_after_200_updates_two_are_equal_and_as_one(pair, name):
    compare(pair, [*KIT, *CASES[name]])


def test_with_soap_they_are_equal_and_as_one_until_its_bases_turn(pair):
    """A basis is arbitrary where no gradient points, so SOAP then magnifies any rounding."""
    compare(pair, [*KIT, "learner.optimiser=soap"], [(30, 1e-3), (200, 0.3)])


@pytest.mark.parametrize("kind", ["fb", "laplacian"])  # the second also fits the data's support
def test_so_are_two_on_a_data_set(pair, tmp_path, kind):
    path = stored.write_flat(tmp_path / "steps.npz", stored.d4rl_arrays(stored.episodes([40] * 21)))
    settings = "env.id=null", "total_updates=200", f"features.kind={kind}", *ADAM
    compare(pair, [f"data.path={path}", FREE, *settings])


def test_two_that_replay_recordings_equal_two_eager_ones(pair):
    """The critics and the actor weigh their rows by those of both learners, between the graphs."""
    eager, replayed = (pair([*KIT, BOX], 20, records) for records in (False, True))
    assert "learner/actor_loss" in eager[0][1][-1]
    for found, wanted in zip(replayed, eager, strict=True):
        np.testing.assert_equal(found[:2], wanted[:2])
        np.testing.assert_equal(from_bytes(found[2]), from_bytes(wanted[2]))


class Pooling(Usfa):
    def targets(self, batch):
        return (
            super().targets(batch).adding(pooled=batch.weight * batch.pooled(batch.weight).mean())
        )

    def psi_loss(self, batch):
        pooled = {"early": batch.extra["pooled"].mean(), "rows": batch.pooled(batch.weight).sum()}
        return super().psi_loss(batch)[0], pooled


def test_rows_are_pooled_both_before_and_after_they_are_dealt_to_updates(pair):
    settings = [*KIT, f"method.kind={__name__}:Pooling"]
    for _, (found,), _ in pair(settings, 1):
        assert found["learner/early"] == pytest.approx(1)
        assert found["learner/rows"] == runs.plan(*settings).config.learner.batch_size


def test_and_three_among_whom_the_batch_does_not_divide(tmp_path):
    with replicated.group(tmp_path, 3) as train:
        compare(train, [*KIT, BOX])
        compare(train, [*KIT, BOX, "learner.optimiser=soap"], [(30, 1e-3)])
