"""Which of a replay's observations follows which. Each is known by its slot."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Order(ABC):
    """A step has the slot of its first observation. No method reads anything back from a device."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of steps."""

    @abstractmethod
    def steps_at(self, ranks: Tensor) -> Tensor: ...

    @abstractmethod
    def draw_steps(self, count: int) -> Tensor: ...

    @abstractmethod
    def draw_last_steps(self, count: int) -> Tensor:
        """Among those after which no step is known."""

    @abstractmethod
    def before(self, slot: Tensor) -> Tensor:
        """An episode's first step is its own."""

    @abstractmethod
    def after(self, slot: Tensor) -> Tensor:
        """The observations that these steps lead to."""

    @abstractmethod
    def ahead(self, slot: Tensor, steps: Tensor, most: int) -> Tensor:
        """So many observations on, from 1 to `most`, or else the episode's last."""


def draw_ranks(stop: Tensor | int, count: int, device: torch.device) -> Tensor:
    """Uniform below `stop`, which a graph can change if it is a tensor."""
    # float32 would miss rows past 2^24.
    return torch.rand(count, dtype=torch.float64, device=device).mul_(stop).floor_()
