"""Successor features of the smoothest functions of the state (Touati et al. 2023)."""

from dataclasses import replace

from sfdist import losses
from sfdist.data.batch import Batch
from sfdist.learning.method import Loss
from sfdist.methods.zero_shot import SuccessorFeatures


class Laplacian(SuccessorFeatures):
    may_be_captured = True

    def features_loss(self, batch: Batch) -> Loss:
        raw = self.model.features.raw
        pairs = losses.independent_pairs(batch.weight, batch.window % len(batch) or 1)
        loss = losses.laplacian_loss(raw(replace(batch, next_obs=batch.obs)), raw(batch), pairs)
        return loss, {"features/loss": loss}
