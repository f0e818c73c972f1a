"""psi for the policies of goals alone, whose states the agent keeps as landmarks."""

from collections.abc import Iterator

from torch import Tensor

from sfdist.agent.landmarks import LandmarkModel
from sfdist.learning.objective import Block
from sfdist.learning.usfa import Usfa


class GoalUsfa(Usfa):
    _model: LandmarkModel

    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        self._model.remember(block.phi)
        return super().gradients(block)
