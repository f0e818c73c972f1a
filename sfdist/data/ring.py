"""The order of a replay's rows: which follows which, and which begin a step."""

import torch
from torch import Tensor

from sfdist.data.order import Order, draw_ranks


class Ring(Order):
    """Positions count all rows ever written, and a row's slot is the remainder.

    A step's next observation is always written after its first, and the oldest rows go first, so
    no link can point at a row that has been overwritten. An episode's last observation is its own
    `next`. Its first is its own `previous`, as is the oldest one that is left.
    """

    def __init__(self, capacity: int, device: torch.device | str) -> None:
        self.capacity, self.written = capacity, 0
        dtype = torch.int32 if capacity < 2**31 else torch.int64
        self.next = torch.arange(capacity, dtype=dtype, device=device)
        self.previous = self.next.clone()
        self.steps = Slots(self.next)  # those that begin a step
        self.last_steps = Slots(self.next)  # of those, the ones after which no step is known

    def __len__(self) -> int:
        return len(self.steps)

    def steps_at(self, ranks: Tensor) -> Tensor:
        return self.steps.at(ranks)

    def draw_steps(self, count: int) -> Tensor:
        return self.steps.draw(count)

    def draw_last_steps(self, count: int) -> Tensor:
        return self.last_steps.draw(count)

    def before(self, slot: Tensor) -> Tensor:
        return self.previous.index_select(0, slot)

    def after(self, slot: Tensor) -> Tensor:
        return self.next.index_select(0, slot)

    def ahead(self, slot: Tensor, steps: Tensor, most: int) -> Tensor:
        path = [slot]
        for _ in range(most):
            path.append(self.after(path[-1]))
        return torch.stack(path).gather(0, steps[None])[0]

    @property
    def oldest(self) -> int:
        return max(self.written - self.capacity, 0)

    def slots(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.next.device) % self.capacity

    def rows_to_next(self, slot: Tensor) -> Tensor:
        return (self.next[slot] - slot) % self.capacity

    def extend(self, count: int, position: Tensor, next_position: Tensor) -> None:
        """Takes so many new rows, and the steps that lead to them. Some may begin at older rows."""
        oldest = max(self.written + count - self.capacity, 0)
        self._forget(self.slots(self.oldest, oldest))
        slot, next_slot = position % self.capacity, next_position % self.capacity

        # A step that was the last of its episode may now have another after it.
        earlier = position - (slot - self.previous[slot]) % self.capacity
        changed = self.written
        if len(position):
            changed = min(int(earlier.where(position < self.written, changed).min()), changed)
        steps, last_steps = self._steps_in(self.slots(changed, self.written))
        self.steps.drop_newest(len(steps))
        self.last_steps.drop_newest(len(last_steps))

        self.next[slot] = next_slot.to(self.next.dtype)
        self.previous[next_slot] = slot.to(self.next.dtype)
        self.written += count
        steps, last_steps = self._steps_in(self.slots(changed, self.written))
        self.steps.append(steps)
        self.last_steps.append(last_steps)

    def _forget(self, slot: Tensor) -> None:
        steps, last_steps = self._steps_in(slot)
        self.steps.drop_oldest(len(steps))
        self.last_steps.drop_oldest(len(last_steps))
        following = self.next[slot]
        self.previous[following] = following
        self.next[slot] = self.previous[slot] = slot.to(self.next.dtype)

    def _steps_in(self, slot: Tensor) -> tuple[Tensor, Tensor]:
        steps = slot[self.next[slot] != slot]
        following = self.next[steps]
        return steps, steps[self.next[following] == following]


class Slots:
    """Some of a ring's slots, oldest first. A draw has a fixed shape and reads nothing back."""

    def __init__(self, like: Tensor) -> None:
        self._table = torch.empty_like(like)
        self._first, self._count = 0, 0
        self._span = like.new_zeros(2, dtype=torch.float64)  # the same two, as a graph reads them

    def __len__(self) -> int:
        return self._count

    def draw(self, count: int) -> Tensor:
        first, length = self._span
        place = draw_ranks(length, count, self._table.device).add_(first).long() % len(self._table)
        return self._table.index_select(0, place)

    def at(self, ranks: Tensor) -> Tensor:
        return self._table[(self._first + ranks) % len(self._table)]

    def drop_oldest(self, count: int) -> None:
        self._first += count
        self._count -= count

    def drop_newest(self, count: int) -> None:
        self._count -= count

    def append(self, slots: Tensor) -> None:
        """Draws see the table as it is after this call."""
        ranks = self._count + torch.arange(len(slots), device=slots.device)
        self._table[(self._first + ranks) % len(self._table)] = slots.to(self._table.dtype)
        self._count += len(slots)
        self._span.copy_(torch.tensor([self._first, self._count], dtype=torch.float64))
