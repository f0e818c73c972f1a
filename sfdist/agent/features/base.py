"""What the learner needs of any kind of features."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from sfdist.agent.batch import Batch


class Features(nn.Module, ABC):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """phi of each row: [batch, dim]."""
