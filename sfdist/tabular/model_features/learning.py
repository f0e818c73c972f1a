"""Algorithm 1: improve the features, project them by k-means, and repeat. Two schedules."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from scipy.cluster.vq import vq

from sfdist.base.errors import InputError
from sfdist.tabular.abstraction import TOLERANCE, canonical, partition_matrix, weight_matrix
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.model_features.fitting import Descent, random_model, refit
from sfdist.tabular.model_features.model import ModelFeatures, require_suitable

Schedule = Literal["default", "paper"]
Progress = Iterator[tuple[int, ModelFeatures]]  # the updates so far, and the model then

MOST_FEATURES = 1000
PAPER_UPDATES = 200_000
_PAPER_LEARNING_RATE = 1e-3
_PAPER_PROJECTIONS = (40_000, 80_000)
_PAPER_REPORT_EVERY = 2000
_STEPS_PER_ROUND = 12
_FAINTEST_FEATURE = 1e-12  # of the strongest; below this is rounding
_MOST_SWEEPS = 100


def learn_model_features(
    mdp: FiniteMDP,
    dim: int | None = None,
    schedule: Schedule = "default",
    seed: int = 0,
    tolerance: float = TOLERANCE,
    watch: Callable[[int, ModelFeatures], None] | None = None,
) -> ModelFeatures:
    """Learn at most `dim` features, or as many as the MDP turns out to need.

    Theorem 2's condition holds for the result. `watch(updates, model)` sees each stage, and the
    result last.
    """
    require_suitable(mdp)
    if dim is not None and not 1 <= dim <= MOST_FEATURES:
        raise InputError(f"dim: must lie between 1 and {MOST_FEATURES:,}, not {dim}")
    if schedule == "default":
        progress = _least_squares_schedule(mdp, dim or MOST_FEATURES, tolerance)
    elif schedule == "paper":
        dim = dim or learn_model_features(mdp, tolerance=tolerance).phi.shape[1]
        progress = _paper_schedule(mdp, dim, np.random.default_rng(seed))
    else:
        raise InputError(f"schedule: must be default or paper, not {schedule}")
    for updates, model in progress:
        if watch:
            watch(updates, model)
    final = _restore_condition(mdp, model)
    if watch and final is not model:
        watch(updates + 1, final)
    return final


def partition_of(model: ModelFeatures) -> np.ndarray:
    """The k-means clusters of Phi's rows, as one label for each state."""
    return k_means(model.phi, model.phi.shape[1])


def _restore_condition(mdp: FiniteMDP, model: ModelFeatures) -> ModelFeatures:
    """Adam ends with |P_phi| a little over 1, and shrinking it leaks value at every step.

    With each state put on its cluster's unit vector, P_phi is stochastic if the clusters are right.
    Of the two, this keeps the one with the lower bound.
    """
    if model.bound(mdp) is not None:
        return model
    options = model, refit(mdp, partition_matrix(partition_of(model)))
    return min((option.with_condition() for option in options), key=lambda o: o.bound(mdp) or 0)


def _paper_schedule(mdp: FiniteMDP, dim: int, rng: np.random.Generator) -> Progress:
    descent = Descent(mdp, random_model(mdp, dim, rng), _PAPER_LEARNING_RATE)
    yield 0, descent.model
    for updates in range(_PAPER_REPORT_EVERY, PAPER_UPDATES + 1, _PAPER_REPORT_EVERY):
        descent.run(_PAPER_REPORT_EVERY)
        model = descent.model
        if updates in _PAPER_PROJECTIONS:
            centroids = weight_matrix(partition_of(model)) @ model.phi
            if np.linalg.matrix_rank(centroids) == dim:
                descent.move_to(model := model.in_basis(centroids))
        yield updates, model


def _least_squares_schedule(mdp: FiniteMDP, dim: int, tolerance: float) -> Progress:
    """Exact steps in place of gradient steps, and a projection that inverts nothing.

    Loss (13) is zero when Phi spans the rewards and its own images P^a Phi. Hold those targets
    fixed, and the best real-valued Phi is their leading singular vectors. Each feature keeps its
    singular value as a weight, so one that bears little on any reward, or on noise alone, counts
    for little in the next step and in k-means. The first targets are the rewards alone, so there is
    no random start to be bad.

    The projection puts each state on its cluster's unit vector. If clusters are to spare and the
    loss is not yet zero, the states that differ lie further from the rewards than a round looks,
    and the next round has the clusters among its targets.
    """
    rewards = mdp.rewards().T / (np.abs(mdp.rewards()).max() or 1)
    anchors, updates, clusters = np.column_stack([rewards, np.ones(mdp.num_states)]), 0, 0
    while True:
        weighted = np.empty((mdp.num_states, 0))
        for _ in range(_STEPS_PER_ROUND):
            images = mdp.gamma / np.sqrt(mdp.num_actions) * mdp.expect_next(weighted)
            phi, weights, _ = np.linalg.svd(np.hstack([anchors, *images]), full_matrices=False)
            kept = min(dim, np.count_nonzero(weights > _FAINTEST_FEATURE * weights[0]))
            weighted = phi[:, :kept] * weights[:kept]
            updates += 1
            yield updates, refit(mdp, phi[:, :kept])
        projected = partition_matrix(k_means(weighted, dim, tolerance))
        updates += 1
        yield updates, refit(mdp, projected)
        spread = mdp.expect_next(projected)
        spread -= projected @ (projected.T @ spread / projected.sum(0)[:, None])
        if not clusters < projected.shape[1] < dim or np.abs(spread).max() <= tolerance / 2:
            return
        anchors, clusters = np.column_stack([rewards, projected]), projected.shape[1]


def k_means(rows: np.ndarray, most: int, resolution: float = 0) -> np.ndarray:
    """Labels for at most `most` clusters; fewer once every row is within `resolution` of a centre.

    Each starting centre is the row farthest from those before, so a block of one state among
    hundreds is found, where a random start would miss it.
    """
    labels = np.zeros(len(rows), np.int64)
    distance = np.linalg.norm(rows - rows[0], axis=1)
    for cluster in range(1, most):
        if distance.max() <= resolution:
            break
        to_new = np.linalg.norm(rows - rows[distance.argmax()], axis=1)
        labels[to_new < distance] = cluster
        distance = np.minimum(distance, to_new)
    labels = canonical(labels)
    for _ in range(_MOST_SWEEPS if distance.max() > resolution else 0):
        labels, before = canonical(vq(rows, weight_matrix(labels) @ rows)[0]), labels
        if (labels == before).all():
            break
    return labels
