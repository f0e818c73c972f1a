"""Which of a replay's observations follows which. Each is known by its slot."""

from abc import ABC, abstractmethod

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
