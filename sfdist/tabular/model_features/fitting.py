"""Fitting a model: all of it by Adam on loss (13), or r_phi and F for a frozen Phi.

The gradient is written out: on arrays this small, autograd would take most of the time.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sfdist.base.errors import InputError
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.model_features.model import ALPHA, ModelFeatures, require_suitable

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
RefitMethod = Literal["least-squares", "gradient"]
_STEPS, _LEARNING_RATE = 30_000, 0.1  # Figure 4's


def random_model(mdp: FiniteMDP, dim: int, rng: np.random.Generator) -> ModelFeatures:
    """The paper's start: every parameter uniform on [0, 1]."""
    states, actions = mdp.num_states, mdp.num_actions
    shapes = (states, dim), (actions, dim), (actions, dim, dim)
    phi, rewards, successors = map(rng.random, shapes)
    return ModelFeatures(phi, rewards, successors, mdp.gamma)


class Descent:
    def __init__(
        self, mdp: FiniteMDP, start: ModelFeatures, learning_rate: float, train_phi: bool = True
    ) -> None:
        self._gamma, self._target = mdp.gamma, mdp.rewards()
        self._stacked = (
            sparse.vstack(mdp.transitions) if mdp.is_sparse else np.vstack(mdp.transitions)
        )
        self._stacked_transposed = self._stacked.T
        self._learning_rate, self._train_phi = learning_rate, train_phi
        parts = start.phi, start.rewards, start.successors
        self._flat = np.concatenate(parts, axis=None)
        views = np.split(self._flat, np.cumsum([part.size for part in parts[:2]]))
        self._parts = [view.reshape(part.shape) for view, part in zip(views, parts, strict=True)]
        self._mean, self._square = np.zeros_like(self._flat), np.zeros_like(self._flat)
        self._steps = 0

    @property
    def model(self) -> ModelFeatures:
        phi, rewards, successors = (part.copy() for part in self._parts)
        return ModelFeatures(phi, rewards, successors, self._gamma)

    def move_to(self, model: ModelFeatures) -> None:
        """Go on from other parameters, keeping Adam's moments."""
        self._flat[:] = np.concatenate([model.phi, model.rewards, model.successors], axis=None)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            gradient = self.gradient()
            self._steps += 1
            self._mean += (1 - _BETA_1) * (gradient - self._mean)
            self._square += (1 - _BETA_2) * (gradient * gradient - self._square)
            size = np.sqrt(self._square / (1 - _BETA_2**self._steps)) + _EPSILON
            self._flat -= self._learning_rate / (1 - _BETA_1**self._steps) * self._mean / size

    def gradient(self) -> np.ndarray:
        """Of Phi, r_phi and F, flattened in that order."""
        phi, rewards, successors = self._parts
        actions, gamma = len(rewards), self._gamma
        mean = successors.sum(0) / actions
        next_phi = self._stacked @ phi  # [A S, n]
        reward_error = (rewards @ phi.T - self._target) * (2 / actions)
        error = phi + gamma * (next_phi @ mean).reshape(actions, *phi.shape) - phi @ successors
        error *= 2 * ALPHA / actions
        stacked_error = error.reshape(next_phi.shape)

        of_successors = gamma / actions * (next_phi.T @ stacked_error) - phi.T @ error
        of_phi = np.zeros_like(phi)
        if self._train_phi:
            of_phi += reward_error.T @ rewards + (error - error @ successors.mT).sum(0)
            of_phi += gamma * (self._stacked_transposed @ stacked_error) @ mean.T
        return np.concatenate([of_phi, reward_error @ phi, of_successors], axis=None)


def refit(
    mdp: FiniteMDP, phi: ArrayLike, method: RefitMethod = "least-squares", seed: int = 0
) -> ModelFeatures:
    """Minimise loss (13) over r_phi and F: in closed form, or by the paper's gradient steps."""
    require_suitable(mdp)
    frozen = np.array(phi, dtype=np.float64)
    if frozen.ndim != 2 or len(frozen) != mdp.num_states or not np.isfinite(frozen).all():
        raise InputError(f"phi must be finite with shape [{mdp.num_states}, n], not {frozen.shape}")
    if method == "least-squares":
        return _least_squares(mdp, frozen)
    if method != "gradient":
        raise InputError(f"method must be least-squares or gradient, not {method}")
    start = replace(random_model(mdp, frozen.shape[1], np.random.default_rng(seed)), phi=frozen)
    descent = Descent(mdp, start, _LEARNING_RATE, train_phi=False)
    descent.run(_STEPS)
    return descent.model


def _least_squares(mdp: FiniteMDP, phi: np.ndarray) -> ModelFeatures:
    """Write gamma P^a Phi = Phi C^a + E^a, with E^a orthogonal to Phi.

    Given their mean F, the best F^a are F + (C^a - C) F, where C is the mean of the C^a. Every
    action is then left with the residual Phi (I - (I - C) F) + E^a F, which is linear in F.
    """
    pseudo_inverse = np.linalg.pinv(phi)
    following = mdp.gamma * mdp.expect_next(phi)
    inside = pseudo_inverse @ following
    outside = (following - phi @ inside).reshape(-1, phi.shape[1]) / np.sqrt(mdp.num_actions)
    design = np.vstack([phi - phi @ inside.mean(0), outside])
    mean = np.linalg.lstsq(design, np.vstack([phi, np.zeros_like(outside)]))[0]
    successors = mean + (inside - inside.mean(0)) @ mean
    return ModelFeatures(phi, mdp.rewards() @ pseudo_inverse.T, successors, mdp.gamma)
