"""When a method's steps are taken, what they log, and which are refused."""

import math
from dataclasses import replace

import pytest
import runs
import torch

from sfdist.agent.model import build_model
from sfdist.base.errors import InputError, NotFinite
from sfdist.learning import metrics
from sfdist.learning.learner import Learner
from sfdist.learning.method import Method, Run, Step
from sfdist.learning.replicas import Replicas
from sfdist.learning.schedules import ConstantRate

ONE = torch.tensor(1.0)


@pytest.fixture(scope="module")
def plan():
    return runs.plan()


@pytest.fixture(scope="module")
def replay(plan):
    (replay := plan.shard(0)).add(plan.collector(0).collect(40)[0])
    return replay


@pytest.fixture
def method(plan):
    """Its loss is its one weight, so each of Adam's steps takes the rate off that."""
    method = Method(build_model(replace(plan.spec, settings={})), Run(plan.config, plan.schedule))
    method.own = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(method.own.weight)
    step = Step("own", lambda _: method.own.weight.sum(), [method.own], 1.0, optimiser="adam")
    method.steps = [replace(step, schedule=ConstantRate)]
    return method


def learner_of(method, replay, **changes):
    method.steps = [replace(step, **changes) for step in method.steps]
    return Learner({"main": method}, replay, "cpu", Replicas())


def test_a_step_is_taken_from_its_start_to_its_stop_at_its_pace(method, replay):
    learner, weights = learner_of(method, replay, every=2, start=3, stop=8), []
    for _ in range(10):
        learner.train(1)
        weights.append(-method.own.weight.item())
    assert weights == pytest.approx([0, 0, 0, 0, 1, 1, 2, 2, 2, 2], abs=1e-4)


def test_several_losses_are_taken_in_turn_and_a_metric_is_the_mean(method, replay):
    losses = [lambda _: (ONE, {"first": ONE, "a/b": ONE}), lambda _: (ONE, {"a/b": 4 * ONE})]
    found = learner_of(method, replay, loss=losses, every=2).train(6)
    assert found == {"learner/first": 1, "a/b": (1 + 4 + 1) / 3, "learner/learning_rate": 1}


def test_a_bare_loss_is_logged_by_its_steps_name(method, replay):
    assert learner_of(method, replay).train(3)["learner/own_loss"] == pytest.approx(-1, abs=1e-4)


def test_a_slow_copy_moves_its_share_of_the_way_in_each_update(method, replay):
    method.slow = method.slow_copy(method.own, rate=0.25)
    learner_of(method, replay).train(2)
    assert method.slow.weight.item() == pytest.approx(-0.25 + 0.25 * (-2 + 0.25), abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"every": 0}, "the step own needs an `every` of at least 1"),
        ({"optimiser": "sgd"}, "the step own needs .* soap or adam"),
        ({"weights": torch.nn.Linear(1, 1)}, "the step own needs a list as its weights"),
        ({"weights": iter([])}, "the step own needs a list as its weights"),
        ({"weights": [torch.nn.Linear(1, 1)]}, "the step own has weights that would not be saved"),
    ],
)
def test_a_step_that_could_not_be_taken_or_saved_is_refused(method, replay, changes, message):
    with pytest.raises(InputError, match=message):
        learner_of(method, replay, **changes)


@pytest.mark.parametrize("count", [0, 2])
def test_steps_need_names_of_their_own(method, replay, count):
    method.steps *= count
    with pytest.raises(InputError, match="needs steps with names of their own"):
        learner_of(method, replay)


def test_a_slow_copy_that_would_not_be_saved_is_refused(method, replay):
    method.slow_copy(method.own)
    with pytest.raises(InputError, match="a slow_copy is saved only as an attribute"):
        learner_of(method, replay)


@pytest.mark.parametrize(
    "given",
    [None, 1.0, ONE[None], (ONE,), (ONE, ONE), (ONE, {"a": 1.0}), (ONE, {"a": ONE[None]}), {}],
    ids=str,
)
def test_a_loss_of_another_form_is_refused(method, replay, given):
    with pytest.raises(InputError, match="the loss of the step own must give a tensor with no"):
        learner_of(method, replay, loss=lambda _: given).train(1)


def test_a_loss_that_is_not_finite_names_its_step_and_update(method, replay):
    learner = learner_of(method, replay, loss=[lambda _: ONE] * 6 + [lambda _: ONE / 0])
    learner.train(4)
    with pytest.raises(NotFinite, match=r"loss of own became .* at update 7\. .* of ordinary size"):
        learner.train(4)


def test_a_metric_that_is_not_finite_is_left_out_of_its_mean(plan, replay):
    labels = [(0, "own", "a"), (1, "own", "a"), (1, "own", "b")]
    values = [3, math.nan, math.inf]
    assert metrics.of_block(range(2), labels, values, replay.sample(2), plan.config) == {"a": 3}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "The steps were of ordinary size"),
        ({"cumulants": -1e20 * ONE}, r"A cumulant of 1e\+20"),
        ({"obs": [-1e200 * ONE.double()]}, r"An observation holds 1e\+200"),
        ({"next_obs": [1e20 * ONE]}, r"An observation holds 1e\+20\."),
    ],
)
def test_a_phi_that_is_not_finite_ends_the_run_with_its_likely_cause(replay, changes, cause):
    batch = replace(replay.sample(1), phi=torch.tensor([[0, math.nan]]), **changes)
    with pytest.raises(NotFinite, match=rf"phi became NaN or infinite after update 5\. {cause}"):
        metrics.of_block(range(5, 9), [], [], batch, runs.small("features.kind=reward"))
