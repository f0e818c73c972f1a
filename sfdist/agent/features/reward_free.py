"""The kinds of features that are learned with no reward."""

import torch
from torch import Tensor, nn

from sfdist.agent.features.base import FeatureBatch, Features, FeatureSpec, ForwardBatch, GoalBatch
from sfdist.base.errors import InputError
from sfdist.data.tensors import Observations

_STRANGER_SHARE = 0.375  # of goals; these come from other episodes
_MOST_GAMMA = 0.99  # undiscounted, a goal out of reach would be infinitely far


class StateFeatures(Features):
    """A function of the state that a step leads to."""

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__(spec)
        self.states = nn.Sequential(spec.encoder(), spec.head(spec.dim))

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return self.states(next_obs)


class RandomFeatures(StateFeatures):
    """An untrained network: the baseline that learned features must beat."""

    default_dim = 80

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__(spec)
        self.requires_grad_(False)

    def loss(self, batch: FeatureBatch) -> Tensor:
        """The pass only lets the encoder follow the observations' moments."""
        return self.states(batch.next_obs).new_zeros(())


class LaplacianFeatures(StateFeatures):
    """The smoothest functions of the state (Wu et al. 2019, Touati et al. 2023)."""

    def loss(self, batch: FeatureBatch) -> Tensor:
        return laplacian_loss(self.states(batch.obs), self.states(batch.next_obs))


def laplacian_loss(f: Tensor, next_f: Tensor) -> Tensor:
    """mean |f(s) - f(s')|^2, with the orthonormality taken at s', as no s is terminal.

    f, next_f: [batch, d]
    """
    return (f - next_f).square().sum(-1).mean() + orthonormality_loss(next_f)


def orthonormality_loss(f: Tensor) -> Tensor:
    """mean_{i != j} (f_i . f_j)^2 - 2 mean_i |f_i|^2, which is |E f f^T - I|^2 less a constant."""
    products = f @ f.T
    return _mean_off_diagonal(products.square()) - 2 * products.diagonal().mean()


def _mean_off_diagonal(matrix: Tensor) -> Tensor:
    return (matrix.sum() - matrix.diagonal().sum()) / max(len(matrix) * (len(matrix) - 1), 1)


class BackwardFeatures(StateFeatures):
    """B of a forward-backward representation (Touati and Ollivier 2021). psi is its F."""

    default_dim = 80

    def __init__(self, spec: FeatureSpec, orthonormality: float = 1.0) -> None:
        super().__init__(spec)
        if not (isinstance(orthonormality, int | float) and orthonormality > 0):
            raise InputError(
                f"features.kwargs: orthonormality must be above 0, not {orthonormality}"
            )
        # The measure's loss grows with the horizon, as F does.
        self._weight = orthonormality / (1 - min(spec.gamma, _MOST_GAMMA))

    def loss(self, batch: ForwardBatch) -> Tensor:
        backward = self.states(batch.next_obs)
        measure = measure_loss(batch.forward, batch.following, backward)
        return measure / self._weight + orthonormality_loss(backward)


def measure_loss(forward: Tensor, following: Tensor, backward: Tensor) -> Tensor:
    """mean_{i != j} ((F_i - following_i) . B_j)^2 / 2 - mean_i F_i . B_i

    The Bellman error of the successor measure F . B, as a density over the data's next states
    (Touati et al. 2023). Other rows stand in for independent states.

    forward, following, backward: [batch, d]
    """
    errors = (forward - following) @ backward.T
    return _mean_off_diagonal(errors.square()) / 2 - (forward * backward).sum(1).mean()


class HilpFeatures(StateFeatures):
    """Hilbert representations (Park et al. 2024): distance is the time to travel."""

    needs_goals = True
    default_dim = 40  # distances fill only a few directions, and those beyond these hold noise

    def __init__(self, spec: FeatureSpec, expectile: float = 0.9) -> None:
        super().__init__(spec)
        if not (isinstance(expectile, float) and 0 < expectile < 1):
            raise InputError(f"features.kwargs: expectile must lie in (0, 1), not {expectile}")
        self._gamma, self._expectile = min(spec.gamma, _MOST_GAMMA), expectile

    def loss(self, batch: GoalBatch) -> Tensor:
        strangers = int(_STRANGER_SHARE * len(batch.action))
        goal = [torch.cat([g[:strangers].roll(1, 0), g[strangers:]]) for g in batch.later_obs]
        equal = [(s == g).reshape(len(s), -1) for s, g in zip(batch.obs, goal, strict=True)]
        with torch.no_grad():
            next_f = self.states(batch.next_obs)
        f, goal_f, arrived = self.states(batch.obs), self.states(goal), torch.cat(equal, 1).all(1)
        return hilp_loss(f, next_f, goal_f, arrived, self._gamma, self._expectile)


def hilp_loss(
    f: Tensor, next_f: Tensor, goal_f: Tensor, arrived: Tensor, gamma: float, expectile: float
) -> Tensor:
    """mean |expectile - [e < 0]| e^2, with e = [s != g] (-1 + gamma V(s', g)) - V(s, g).

    Here V(s, g) = -|f(s) - f(g)|, and V(s', g) is held fixed. A high expectile makes V the value
    of the best moves in the data, not of the average one.

    f, next_f, goal_f: [batch, d], arrived: [batch]
    """
    target = ~arrived * (-1 - gamma * (next_f - goal_f).norm(dim=-1).detach())
    error = target + (f - goal_f).norm(dim=-1)
    return (torch.where(error < 0, 1 - expectile, expectile) * error.square()).mean()
