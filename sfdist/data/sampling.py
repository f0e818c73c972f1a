"""Which rows of a replay make up a batch. Every step counts as much as any other.

Shapes are fixed and nothing is read back, so that sampling can be a part of a graph.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sfdist.data.order import Order

_MOST_HORIZONS = 5  # to a goal; under 1% would lie farther


@dataclass(frozen=True)
class Windows:
    """A window is a run of consecutive steps. Where its episode ends, another one begins."""

    length: int = 1
    burn_in: int = 0  # steps that a memory must have seen before a row counts
    frames: int = 1  # of a stack
    goal_horizon: float | None = None  # the mean number of steps to each row's `later_obs`

    def count_in(self, rows: int) -> int:
        return math.ceil(rows / self.length)

    def draw(self, order: Order, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The slots of so many rows, whether each follows the one above, and their weights.

        It walks back from a random step, and from an episode's first step to the last of a random
        episode. There are as many first steps as last ones, so every place is evenly drawn.
        """
        count = self.count_in(rows)
        slots = [order.draw_steps(count)]
        if self.length == 1:
            return slots[0], slots[0] < 0, torch.ones(count, device=slots[0].device)
        for other in order.draw_last_steps(count * (self.length - 1)).view(-1, count):
            previous = order.before(slots[0])
            slots.insert(0, previous.where(previous != slots[0], other))
        slot = torch.stack(slots, dim=1)
        is_first = order.before(slot.flatten()).view_as(slot) == slot
        weight = self._weights(is_first)
        follows = ~is_first
        follows[:, 0].zero_()
        return slot.flatten()[:rows], follows.flatten()[:rows], weight.flatten()[:rows]

    def earlier(self, order: Order, slot: Tensor) -> Tensor:
        """[rows, frames - 1], oldest first. Before an episode's start, its first stands in."""
        path = [slot]
        for _ in range(self.frames - 1):
            path.insert(0, order.before(path[0]))
        return torch.stack(path[:-1], dim=1)

    def later(self, order: Order, slot: Tensor, horizon: float) -> Tensor:
        """A geometric number of steps on, or at the episode's end."""
        most = math.ceil(_MOST_HORIZONS * horizon)
        share = torch.rand(len(slot), device=slot.device)
        skipped = share.log() / math.log(max(1 - 1 / horizon, 1e-30))
        return order.ahead(slot, skipped.clamp(max=most - 1).long() + 1, most)

    def _weights(self, is_first: Tensor) -> Tensor:
        """A row counts once the memory has seen its burn-in (Kapturowski et al. 2019).

        So does one whose episode began in the window. Early steps then count in more places of a
        window than late ones, and the weights make up for that.
        """
        if not self.burn_in:
            return torch.ones(is_first.shape, device=is_first.device)
        place = torch.arange(self.length, device=is_first.device)
        began = place.where(is_first, -self.length).cummax(1).values
        needed = (place - began).clamp(max=self.burn_in)
        return (place >= needed) * self.length / (self.length - needed)


def run_starts(follows: Tensor, length: int) -> Tensor:
    """For each row, the index of the first row of its run, which has at most `length` rows."""
    index = torch.arange(len(follows), device=follows.device)
    first = (index * ~follows).cummax(0).values
    return index - (index - first) % length
