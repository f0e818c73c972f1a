"""Hilbert representations (Park et al. 2024): distance is the time to travel. Needs no reward."""

import torch
from torch import Tensor, nn

from sfdist.agent.features.base import Features, FeatureSpec, GoalBatch
from sfdist.base.errors import InputError
from sfdist.data.tensors import Observations

_STRANGER_SHARE = 0.375  # of goals; these come from other episodes
_MOST_GAMMA = 0.99  # undiscounted, a goal out of reach would be infinitely far


class HilpFeatures(Features):
    needs_goals = True
    default_dim = 40  # distances fill only a few directions, and those beyond these hold noise

    def __init__(self, spec: FeatureSpec, expectile: float = 0.9) -> None:
        super().__init__(spec)
        if not (isinstance(expectile, float) and 0 < expectile < 1):
            raise InputError(f"features.kwargs: expectile must lie in (0, 1), not {expectile}")
        self._gamma, self._expectile = min(spec.gamma, _MOST_GAMMA), expectile
        self.states = nn.Sequential(spec.encoder(), spec.head(spec.dim))

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return self.states(next_obs)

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
