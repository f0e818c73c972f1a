from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from mdps import any_mdp, any_policy, block_mdp, dense, generators, iterated_q

from sfdist import tabular
from sfdist.tabular import ModelFeatures
from sfdist.tabular.model_features.fitting import Descent, random_model
from sfdist.tabular.model_features.transfer import reference_policies


def torch_loss(mdp, phi, rewards, successors):
    """Equation (13) as printed."""
    total, p, r = 0, torch.tensor(dense(mdp)), torch.tensor(mdp.rewards())
    for a in range(mdp.num_actions):
        error = phi + mdp.gamma * p[a] @ phi @ successors.mean(0) - phi @ successors[a]
        total = total + (phi @ rewards[a] - r[a]).square().sum() + 1e-3 * error.square().sum()
    return total / mdp.num_actions


def arrays(model):
    return model.phi, model.rewards, model.successors


def parameters(model):
    return [torch.tensor(array, requires_grad=True) for array in arrays(model)]


def test_loss_errors_and_bound_by_hand():
    # Two states swap. With F = 1.6, P_phi = 0.6 / 1.6 / 0.5. The reward errors are (0.5, 1), and
    # the successor errors (1 + 0.8 * 2 - 1.6, 2 + 0.8 - 3.2) = (1, -0.4).
    mdp = tabular.FiniteMDP([[[0, 1], [1, 0]]], [[0, 0]], gamma=0.5)
    model = ModelFeatures(np.array([[1.0], [2]]), np.array([[0.5]]), np.array([[[1.6]]]), 0.5)
    assert model.transitions.item() == pytest.approx(0.75)
    assert model.errors(mdp) == pytest.approx((1, 1))
    assert model.loss(mdp) == pytest.approx(1.25 + 1e-3 * 1.16)
    assert model.bound(mdp) == pytest.approx(1 / 0.5 + 1 * 1.5 * 0.5 / 0.25)
    assert replace(model, successors=np.array([[[2.1]]])).bound(mdp) is None


@settings(max_examples=10)
@given(generators)
def test_descent_is_torchs_adam_on_the_printed_loss(rng):
    mdp = any_mdp(rng, dim=1)
    start = random_model(mdp, 3, rng)
    tensors, descent = parameters(start), Descent(mdp, start, learning_rate=0.01)
    assert start.loss(mdp) == pytest.approx(torch_loss(mdp, *tensors).item())
    adam = torch.optim.Adam(tensors, lr=0.01)
    for _ in range(20):
        adam.zero_grad()
        torch_loss(mdp, *tensors).backward()
        adam.step()
    descent.run(20)
    for ours, theirs in zip(parameters(descent.model), tensors, strict=True):
        torch.testing.assert_close(ours, theirs)


@given(generators)
def test_the_closed_form_has_no_gradient_left(rng):
    mdp = any_mdp(rng, dim=1)
    tensors = parameters(tabular.refit(mdp, rng.normal(size=(mdp.num_states, 3))))
    torch_loss(mdp, *tensors).backward()
    assert max(tensor.grad.abs().max() for tensor in tensors[1:]) < 1e-10


def test_gradient_steps_approach_the_closed_form_and_leave_phi_alone():
    mdp, labels = block_mdp(np.random.default_rng(0))
    phi = tabular.partition_matrix(np.roll(labels, 1))
    by_steps = tabular.refit(mdp, phi, "gradient")
    assert (by_steps.phi == phi).all()
    assert by_steps.loss(mdp) == pytest.approx(tabular.refit(mdp, phi).loss(mdp), rel=0.05)


@given(generators)
def test_exact_features_give_the_abstract_mdp_in_any_basis(rng):
    mdp, labels = block_mdp(rng)
    centroids, one_hot = rng.normal(size=(4, 4)) + 5 * np.eye(4), tabular.partition_matrix(labels)
    model = tabular.refit(mdp, one_hot @ centroids).in_basis(centroids)
    np.testing.assert_allclose(model.phi, one_hot, atol=1e-8)
    np.testing.assert_allclose(
        model.transitions, tabular.abstract_mdp(mdp, labels).transitions, atol=1e-7
    )
    assert model.loss(mdp) < 1e-14


@given(generators)
def test_evaluate_is_where_algorithm_2_converges(rng):
    mdp, labels = block_mdp(rng)
    phi = tabular.partition_matrix(labels) + 0.01 * rng.normal(size=(len(labels), 4))
    model, policy, values = (
        tabular.refit(mdp, phi).with_condition(),
        any_policy(mdp, rng),
        np.zeros(4),
    )
    for _ in range(400):
        q = [r + 0.9 * p @ values for r, p in zip(model.rewards, model.transitions, strict=True)]
        values = np.linalg.pinv(phi) @ sum(
            pi * (phi @ qa) for pi, qa in zip(policy, q, strict=True)
        )
    np.testing.assert_allclose(model.evaluate(mdp, policy), values, atol=1e-9)


@settings(max_examples=150)
@given(generators)
def test_the_corrected_bound_is_never_exceeded(rng):
    mdp, labels = block_mdp(rng)
    noise = rng.choice([0, 1e-6, 1e-3, 0.1, 2])
    exact = tabular.refit(mdp, tabular.partition_matrix(labels))
    parts = (array + noise * rng.normal(size=array.shape) for array in arrays(exact))
    model = ModelFeatures(*parts, gamma=0.9).with_condition()
    assert model.transition_norm <= 1 + 1e-10
    for policy in (any_policy(mdp, rng), *reference_policies(mdp).values()):
        if fit := model.assess(mdp, policy):
            truth = (policy * iterated_q(mdp, policy, mdp.rewards())).sum(0)
            error = np.abs(model.phi @ model.evaluate(mdp, policy) - truth).max()
            assert fit.value_error == pytest.approx(error, abs=1e-12)
            assert fit.value_error <= fit.bound
    assert model.assess(mdp, reference_policies(mdp)["uniform"]).value_error <= model.bound(mdp)


def test_a_policy_that_varies_within_blocks_needs_the_correction():
    mdp = tabular.load_mdp("column-world")
    model = tabular.learn_model_features(mdp)
    fit = model.assess(mdp, np.where(np.arange(90) < 45, 1, 2))  # left above, right below
    assert model.bound(mdp) < 1e-9
    assert 1 < fit.value_error <= fit.bound


def test_a_model_whose_evaluation_diverges_gives_no_value():
    mdp = tabular.FiniteMDP([[[1]]], [[1]], gamma=0.5)
    model = ModelFeatures(np.ones((1, 1)), np.ones((1, 1)), np.array([[[-1.0]]]), 0.5)  # P_phi = 4
    assert model.assess(mdp, [0]) is None
