"""The kinds of features that are learned with no reward."""

import torch
from torch import Tensor, nn

from sfdist.agent.features.base import FeatureBatch, Features, FeatureSpec, GoalBatch
from sfdist.base.errors import InputError
from sfdist.data.tensors import Observations
from sfdist.losses import hilp_loss, laplacian_loss
from sfdist.nets.towers import sphere_head

_WIDTH = 256  # the papers' features have this beside a psi of any size
_STRANGER_SHARE = 0.375  # of goals; these come from other episodes
_MOST_GAMMA = 0.99  # undiscounted, a goal out of reach would be infinitely far


class StateFeatures(Features):
    """A function of the state that a step leads to."""

    reads_only_next_obs = True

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
        return batch.terminated.new_zeros((), dtype=torch.float32)


class LaplacianFeatures(StateFeatures):
    """The smoothest functions of the state (Wu et al. 2019, Touati et al. 2023)."""

    def loss(self, batch: FeatureBatch) -> Tensor:
        return laplacian_loss(self.states(batch.obs), self.states(batch.next_obs))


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
        return self.distance_loss(batch, self.states)

    def distance_loss(self, batch: GoalBatch, target: nn.Module) -> Tensor:
        strangers = int(_STRANGER_SHARE * len(batch.action))
        goal = [torch.cat([g[:strangers].roll(1, 0), g[strangers:]]) for g in batch.later_obs]
        equal = [(s == g).reshape(len(s), -1) for s, g in zip(batch.obs, goal, strict=True)]
        with torch.no_grad():
            next_distance = (target(batch.next_obs) - target(goal)).norm(dim=-1)
        distance = (self.states(batch.obs) - self.states(goal)).norm(dim=-1)
        arrived = torch.cat(equal, 1).all(1)
        return hilp_loss(distance, next_distance, arrived, self._gamma, self._expectile)


class SphereFeatures(Features):
    """Of length sqrt(d), as FB's B and TD-JEPA's task encoder are. Their method trains them."""

    default_dim = 50
    reads_only_next_obs = True

    def __init__(self, spec: FeatureSpec, orthonormality: float = 5.0) -> None:
        if not (isinstance(orthonormality, int | float) and orthonormality > 0):
            raise InputError(
                f"features.kwargs: orthonormality must be above 0, not {orthonormality}"
            )
        super().__init__(spec)
        self.orthonormality = orthonormality
        self.states = nn.Sequential(spec.encoder(_WIDTH), sphere_head(_WIDTH, spec.dim))

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return self.states(next_obs)

    def loss(self, batch: FeatureBatch) -> Tensor:
        raise InputError("features.kind: this kind has no loss apart from that of its method")
