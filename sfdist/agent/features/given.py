"""Features that the environment supplies."""

from torch import Tensor, nn

from sfdist.agent.batch import Batch


class GivenPhi(nn.Module):
    """phi is the cumulants, so `w` is the task."""

    has_tasks = True

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, batch: Batch) -> Tensor:
        return batch.cumulants

    def directions(self, tasks: Tensor) -> Tensor:
        return tasks
