"""Adam on loss (13).

The gradient is written out: on arrays this small, autograd would take most of the time.
"""

import numpy as np
from scipy import sparse

from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.model_features.model import ALPHA, ModelFeatures

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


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
