"""Features that the environment supplies."""

from torch import Tensor

from sfdist.agent.batch import Batch
from sfdist.agent.features.base import Features


class GivenFeatures(Features):
    """phi is the cumulants, so `w` is the task."""

    def forward(self, batch: Batch) -> Tensor:
        return batch.cumulants
