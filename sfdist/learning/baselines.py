"""How the baselines' objectives depart from ours."""

import math

import torch
from torch import Tensor

from sfdist.agent.policy import unit
from sfdist.data.tensors import on_device
from sfdist.learning.objective import Block
from sfdist.learning.tasks import around
from sfdist.learning.usfa import Usfa


class PrintedUsfa(Usfa):
    """Algorithm 1 of Borsa et al. (2019): a Gaussian z, and psi neither scaled nor bounded."""

    def _draw_z(self, block: Block) -> Tensor:
        return on_device(around(block.rows.task, self._hyper.z_spread, self._rng), block.phi.device)

    def _adapt_scale(self, phi: Tensor, terminated: Tensor) -> None:
        self._bounds[0], self._bounds[1] = -math.inf, math.inf


class Uvfa(Usfa):
    """Q-learning on rewards relabelled for each z: q is psi of the reward itself."""

    def _features_and_weights(self, phi: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return (phi * z).sum(1, keepdim=True), torch.ones_like(z[:, :1])


class PerTaskSf(Usfa):
    """Each z is one of the training tasks, and so trains that task's head."""

    def _draw_z(self, block: Block) -> Tensor:
        return on_device(unit(self._tasks.sample(self._rng, len(block.rows))), block.phi.device)
