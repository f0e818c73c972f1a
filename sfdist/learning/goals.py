"""psi for the policies of goals alone, whose states the agent keeps as landmarks."""

from collections.abc import Iterator

import torch
from torch import Tensor

from sfdist.agent.landmarks import LandmarkModel
from sfdist.base.state import State
from sfdist.data.tensors import as_arrays
from sfdist.learning.objective import Block
from sfdist.learning.usfa import Usfa

_RECENT_ROWS = 2**14  # among which even a rare state is found


class GoalUsfa(Usfa):
    _model: LandmarkModel
    _recent: Tensor | None = None  # the phi of the latest rows, newest first

    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        earlier = [] if self._recent is None else [self._recent.to(block.phi.device)]
        self._recent = torch.cat([block.phi, *earlier])[:_RECENT_ROWS]
        self._model.remember(self._recent)
        return super().gradients(block)

    def state_dict(self) -> State:
        recent = {} if self._recent is None else as_arrays({"recent": self._recent})
        return super().state_dict() | recent

    def load_state_dict(self, state: State, updates: int) -> None:
        super().load_state_dict(state, updates)
        self._recent = torch.tensor(state["recent"]) if "recent" in state else None
