"""Where a learner's batches come from."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from sfdist.data.batch import Batch


class Sampler(ABC):
    def advance(self, rows: int) -> None:  # noqa: B027
        """Called before each `sample`, for any work that a graph cannot hold."""

    @abstractmethod
    def sample(self, rows: int) -> Batch:
        """In windows, of which the last may be cut short."""


class Feed(Sampler):
    """Hands out in turn the windows that a replay elsewhere has drawn ahead of need."""

    def __init__(self, device: torch.device | str) -> None:
        self._device = device
        self._next: dict[int, Batch] = {}  # by size, as a graph reads fixed addresses

    def put(self, block: Batch) -> None:
        self._block = block.map(lambda column: column.to(self._device, non_blocking=True))
        self._start = 0

    def advance(self, rows: int) -> None:
        batch = self._block[self._start : self._start + rows]
        assert len(batch) == rows, "the block has run out"
        self._start += rows + -rows % batch.window
        if rows in self._next:
            self._next[rows].map(Tensor.copy_, batch)
        else:
            self._next[rows] = batch.map(Tensor.clone)

    def sample(self, rows: int) -> Batch:
        return self._next[rows].map(Tensor.clone)
