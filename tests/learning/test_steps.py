"""When a method's steps are taken, what they log, and which are refused."""

import math
from dataclasses import replace

import learners
import numpy as np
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
from sfdist.methods.actor_critic import ActorCritic
from sfdist.methods.usfa import Usfa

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
    own = method.steps[0].loss
    losses = [lambda b: (own(b), {"first": ONE, "a/b": ONE}), lambda b: (own(b), {"a/b": 4 * ONE})]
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


def test_a_loss_that_would_train_nothing_is_refused(method, replay):
    with pytest.raises(InputError, match="the loss of the step own has no gradient"):
        learner_of(method, replay, loss=lambda _: ONE).train(1)


@pytest.mark.parametrize("hook", ["prepare", "targets"])
def test_a_hook_that_forgets_to_return_is_named(method, replay, hook):
    setattr(method, hook, lambda batch: None)
    with pytest.raises(InputError, match=f"{hook} must return the batch, not NoneType"):
        learner_of(method, replay).train(1)


def test_rows_that_are_dealt_to_updates_follow_no_other(method, replay):
    own, method.updates_per_batch = method.steps[0].loss, 4
    assert replay.sample(16).follows.any()
    learner = learner_of(method, replay, loss=lambda b: (own(b), {"follow": b.follows.sum()}))
    assert learner.train(4)["learner/follow"] == 0


class ByParameters(Usfa):
    def __init__(self, model, run):
        super().__init__(model, run)
        self.steps[0].weights = list(model.psi.parameters())


class CriticsByParameters(ActorCritic):
    def __init__(self, model, run):
        super().__init__(model, run)
        self.steps[0].weights = list(model.psi.parameters())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(ByParameters, []), (CriticsByParameters, learners.METHODS["actor on floats"])],
)
def test_a_step_learns_the_same_from_parameters_as_from_their_module(kind, settings):
    own = f"method.kind={__name__}:{kind.__name__}"
    both = [learners.start(*learners.KIT, *settings, *each, steps=40)[0] for each in ([], [own])]
    for learner in both:
        learner.train(4)
    np.testing.assert_equal(*(learner.model.weights() for learner in both))


class OwnFeatures(Method):
    trains_features = True

    def __init__(self, model, run):
        super().__init__(model, run)
        self.steps = [Step(name, print, [getattr(model, name)], 1) for name in ("psi", "features")]


class JointFeatures(OwnFeatures):
    def __init__(self, model, run):
        super().__init__(model, run)
        self.steps = [Step("both", print, [model.psi, model.features], 1)]


def test_a_methods_own_features_learn_from_the_start_until_their_freeze():
    settings = *learners.KIT, "features.kind=laplacian", "features.dim=4"
    settings += "features.warmup_steps=200", "features.freeze_after_steps=400"
    learner, _ = learners.start(*settings, f"method.kind={__name__}:OwnFeatures", steps=40)
    schedule = learner.method.schedule
    updates = 0, schedule.warmup_updates, schedule.freeze_updates
    learning = [[step.is_learning(each) for each in updates] for step in learner.steps]
    assert learning == [[False, True, True], [True, True, False]]
    with pytest.raises(InputError, match="the step both would stop with the features"):
        learners.start(*settings, f"method.kind={__name__}:JointFeatures")


class NearGoals(Usfa):
    goal_horizon = 3


def test_a_goal_horizon_that_the_features_would_override_is_refused():
    with pytest.raises(InputError, match=r"one needs a goal_horizon of 2\.0 and the other of 3"):
        learners.start(*learners.KIT, "features.kind=hilp", f"method.kind={__name__}:NearGoals")


def test_a_loss_that_is_not_finite_names_its_step_and_update(method, replay):
    own = method.steps[0].loss
    learner = learner_of(method, replay, loss=[own] * 6 + [lambda batch: own(batch) / 0])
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
