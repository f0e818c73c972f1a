"""Shortest paths between landmarks, from psi's own estimates (Eysenbach et al. 2019)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from sfdist.agent.branches import may_be_any

_HOPS_A_HORIZON = 12  # psi errs most about far states, so many short hops cost less than a long one
_LEAST_TRUSTED = 0.3  # a lower discount may be noise, and the way may not exist
_DOUBTED_LENGTH = 10  # times what psi says


class Routes:
    """`following[i, j]` is the next landmark from i on the way to j, which takes `steps[i, j]`.

    A way `is_sure` if psi sees each of its hops clearly. `period[j]` is the steps from j back to j.
    """

    def __init__(self, discounts: Tensor, gamma: float) -> None:
        """discounts: [n, n], gamma^(steps - 1) from i to j, where the diagonal is for a return"""
        discounts, count = discounts.nan_to_num().clamp(1e-3, 1), len(discounts)
        cost, steps = discounts**-_HOPS_A_HORIZON, 1 + discounts.log() / math.log(gamma)
        steps[~(is_sure := discounts >= _LEAST_TRUSTED)] *= _DOUBTED_LENGTH
        self.period = steps.diagonal().round().where(is_sure.diagonal(), torch.inf)
        cost, steps = cost.double().fill_diagonal_(0), steps.fill_diagonal_(0)
        following = torch.arange(count, device=cost.device).repeat(count, 1)
        is_sure.fill_diagonal_(True)
        for via in range(count):  # Floyd and Warshall
            i, j = (cost[:, via, None] + cost[via] < cost).nonzero(as_tuple=True)
            cost[i, j], steps[i, j] = cost[i, via] + cost[via, j], steps[i, via] + steps[via, j]
            following[i, j], is_sure[i, j] = following[i, via], is_sure[i, via] & is_sure[via, j]
        self.following, self.steps, self.is_sure = following, steps, is_sure
        landmarks = torch.arange(count, device=cost.device)
        self._most_hops = count  # until it is known
        self._most_hops = sum(1 for _ in self.walk(landmarks[:, None], landmarks))

    def walk(self, here: Tensor, goal: Tensor) -> Iterator[Tensor]:
        """Each next landmark, until all have arrived. here, goal: [batch]"""
        for _ in range(self._most_hops):
            yield (here := self.following[here, goal])
            if not may_be_any(here != goal):
                return
