"""What the learner asks of each thing that it trains."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sfdist.base.state import State
from sfdist.data.tensors import Batch
from sfdist.data.transitions import Transitions


@dataclass(frozen=True)
class Block:
    """The rows of several updates, as arrays and as tensors."""

    rows: Transitions
    batch: Batch
    phi: Tensor  # [rows, d], as it was before these updates; a constant to every loss
    updates: range  # their numbers in the run


class Objective(ABC):
    optimiser: torch.optim.Optimizer

    @abstractmethod
    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        """For each update, sets the gradients and yields its learning rate and its losses.

        The learner steps the optimiser before it asks for the next.
        """

    @abstractmethod
    def metrics(self, block: Block, losses: list[Tensor]) -> dict[str, float]:
        """From the losses that the block yielded. Raises if one is not finite."""

    @abstractmethod
    def state_dict(self) -> State:
        """All but the model's weights and the optimiser's state, which the learner saves."""

    @abstractmethod
    def load_state_dict(self, state: State, updates: int) -> None: ...
