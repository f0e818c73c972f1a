"""Forward-backward representations (Touati and Ollivier 2021), with psi as F and phi as B.

Where E B B^T = I, the measure's loss has the same gradient in F as the TD error of B's successor
features. B is whitened, so F learns by that error, which needs no pairs of rows. Here B learns by
the measure's loss itself.
"""

import torch
from numpy.random import Generator

from sfdist.agent.features.base import FeatureBatch, ForwardBatch
from sfdist.agent.features.phi import LearnedPhi
from sfdist.agent.model import Model
from sfdist.learning.features import FeatureHyperparameters, FeatureObjective
from sfdist.learning.objective import Block, Schedule
from sfdist.learning.usfa import Usfa


class BackwardObjective(FeatureObjective):
    def __init__(
        self,
        model: Model,
        forward: Usfa,
        hyper: FeatureHyperparameters,
        schedule: Schedule,
        rng: Generator,
    ) -> None:
        assert isinstance(model.features, LearnedPhi)
        super().__init__(model.features, hyper, schedule, rng)
        self._model, self._forward = model, forward
        self._block: Block | None = None

    @torch.no_grad()
    def _unrewarded(self, block: Block, place: int) -> FeatureBatch:
        model, memory, chosen = self._model, self._model.psi.memory, self._rows(block, place)
        if self._block is not block:
            self._block, self._z = block, self._forward.draw_z_and_w(block)[0]
            self._seen = memory.before(block.batch), memory.after(block.batch)
        batch, z = block.batch[chosen], self._z[chosen]
        before, after = ([leaf[chosen] for leaf in seen] for seen in self._seen)
        following = model.choose(after, z, "task", batch.next_mask).psi
        following *= self._forward.gamma_at(block.updates.start) * ~batch.terminated[:, None]
        forward = model.psi_of_action(before, z, batch.action)
        # F . phi = (whitening F) . B, for the network's own B.
        forward, following = (each @ self._phi.whitening for each in (forward, following))
        step = batch.obs, batch.action, batch.next_obs, batch.terminated
        return ForwardBatch(*step, forward, following)
