"""Recorded updates against eager ones. On a CPU, a recorder stands in for CUDA's graphs."""

import learners
import numpy as np
import pytest
import runs
import torch
from recorded import CpuRecorder

import sfdist
from sfdist.base.errors import SfdistWarning
from sfdist.data.replay import Replay
from sfdist.learning.graphs import GraphRules
from sfdist.methods.usfa import Usfa

pytestmark = pytest.mark.filterwarnings("error::sfdist.base.errors.SfdistWarning")
REPLAYS = 20


def trained(settings, recorder=None):
    """Its state and metrics. The rate changes at each update, and the replay grows."""
    learner, replay = learners.start(*settings, steps=40)
    plan = runs.plan(*settings)
    collector = None if plan.data else plan.collector(1)
    if recorder:
        learner.capture_with(recorder)
    learner.updates = 100  # when an actor has begun to learn
    metrics = []
    # Each of up to three graphs has a block to warm up, and one for its check.
    for _ in range(REPLAYS // 4 + 6):
        metrics.append(learner.train(4))
        if collector:
            replay.add(collector.collect(10)[0])
    return learner, {"weights": learner.model.weights(), "metrics": metrics} | learner.state_dict()


@pytest.mark.parametrize("name", learners.METHODS)
def test_twenty_replays_equal_twenty_eager_updates(name, tmp_path):
    settings, recorder = learners.settings_of(name, tmp_path), CpuRecorder()
    learner, replayed = trained(settings, recorder)
    assert (recorder.replays - recorder.graphs) * learner._round_updates >= REPLAYS
    np.testing.assert_equal(replayed, trained(settings)[1])


@pytest.mark.parametrize("name", learners.METHODS)
def test_no_tensor_of_an_update_is_left_on_the_host(name, tmp_path, monkeypatch):
    """A CPU cannot show this, but the meta device can."""
    plan = runs.plan(*learners.settings_of(name, tmp_path), "learner.precision=fp32")
    replay = Replay(plan.spec.env, 99, plan.windows, "meta")
    # As on a GPU, each parameter is to stay the same object when it is moved.
    monkeypatch.setattr("torch.__future__._swap_module_params_on_conversion", True)
    learner = plan.learner(replay, "meta")
    monkeypatch.setattr("sfdist.learning.optimisers.adamw", lambda **_: None)  # it has no such form
    with GraphRules(torch.device("meta")):
        outcome = learner._round((tuple(step.turn(0) for step in learner.steps),))
    assert outcome.values.is_meta


class Counting(Usfa):
    may_be_captured, calls = True, 0

    def psi_loss(self, batch):
        self.calls += 1
        loss, metrics = super().psi_loss(batch)
        return loss * self.calls, metrics


class Reading(Usfa):
    may_be_captured = True

    def psi_loss(self, batch):
        loss, metrics = super().psi_loss(batch)
        return loss / (1 + loss.item()), metrics


class Masking(Usfa):
    may_be_captured = True

    def targets(self, batch):
        batch.phi[batch.terminated].sum()
        return super().targets(batch)


class Rebinding(Usfa):
    may_be_captured = True

    def targets(self, batch):
        self.target_square = self.target_square + 1
        return super().targets(batch)


class RebindingBetweenBlocks(Usfa):
    may_be_captured = True

    def before_block(self, updates):
        self.scale_share = self.scale_share.clone()
        super().before_block(updates)


class Silent(Usfa):
    """It inherits `may_be_captured`, which speaks only for the built-in class."""


def own(kind):
    return [*learners.KIT, f"method.kind={sfdist.Config(method={'kind': kind}).method.kind}"]


def test_a_counter_in_python_is_found():
    with pytest.warns(SfdistWarning, match="gave another result when it was replayed"):
        learner, _ = trained(own(Counting), CpuRecorder())
    assert not learner.runner.captures


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Reading, "reads a value on the host"),
        (Masking, "indexes by a mask"),
        (Rebinding, "replaces a buffer"),
        (RebindingBetweenBlocks, "replaces a buffer"),
        (Silent, "Silent does not set may_be_captured"),
    ],
)
def test_what_cannot_be_captured_is_said_once_and_goes_on_eagerly(kind, reason):
    with pytest.warns(SfdistWarning, match=reason) as said:
        _, found = trained(own(kind), recorder := CpuRecorder())
    assert (len(said), recorder.replays) == (1, 0)
    np.testing.assert_equal(found, trained(own(kind))[1])


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("network.psi=kit:Bilinear", "Bilinear"),
        ("network={encoder: 'toys:Lookup', encoder_kwargs: {size: 8}}", "Lookup"),
        ("features={kind: 'toys:FaultyFeatures', kwargs: {fault: nan}}", "FaultyFeatures"),
    ],
)
def test_a_users_part_is_captured_only_if_it_says_so(setting, name, monkeypatch):
    learner, _ = learners.start(setting)
    with pytest.warns(SfdistWarning, match=f"{name} does not set may_be_captured"):
        learner.capture_with(CpuRecorder())
    assert not learner.runner.captures
    kind = next(type(each) for each in learner.model.modules() if type(each).__name__ == name)
    monkeypatch.setattr(kind, "may_be_captured", True, raising=False)
    learner.capture_with(CpuRecorder())
    assert learner.runner.captures


@pytest.mark.skipif("not torch.cuda.is_available()")
@pytest.mark.parametrize("name", learners.METHODS)
def test_cuda_captures_every_method(name, tmp_path):
    learner, _ = learners.start(*learners.settings_of(name, tmp_path), device="cuda")
    for _ in range(40):
        learner.train(4)
    assert learner.runner.captures
