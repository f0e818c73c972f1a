"""Data-parallel learners, as one of them sees the group.

Each draws the same batch and the same z, and takes its running statistics from all the rows. Then
each passes its share through the networks. So any number learn what one would, to rounding.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, distributed, nn

from sfdist.base.errors import Fault
from sfdist.data.batch import Batch
from sfdist.learning.graphs import between_graphs


class Share:
    """A learner's part of a batch, which here is all of it."""

    def of(self, batch: Batch) -> Batch:
        return batch

    def average(self, weights: Sequence[Tensor]) -> None:
        """Makes the weights' gradients those of the whole batch."""

    def weighted(self, value: Tensor) -> Tensor:
        """A mean over this part, such that the learners' mean of it is the whole batch's."""
        return value


class Replicas:
    """A learner that works alone."""

    def share(self, batch: Batch, updates: int) -> Share:
        """Of a batch whose rows will be dealt in turn to so many updates."""
        return Share()

    def mean(self, values: Tensor) -> Tensor:
        """Over the learners."""
        return values

    def agree(self, is_so: bool) -> bool:
        """Whether it is so for every learner."""
        return is_so

    def align(self, modules: Sequence[nn.Module], share: Share) -> None:
        """Leaves every learner with the same state."""


class GroupReplicas(Replicas):
    """One of the learners in torch's default process group."""

    def __init__(self) -> None:
        self._rank, self._count = distributed.get_rank(), distributed.get_world_size()

    def share(self, batch: Batch, updates: int) -> Share:
        unit = math.lcm(batch.window, updates)
        if (units := math.ceil(len(batch) / unit)) < self._count:
            return Share()
        start, stop = (
            unit * (units * rank // self._count) for rank in (self._rank, self._rank + 1)
        )
        return _GroupShare(slice(start, min(stop, len(batch))), len(batch), self._count)

    def mean(self, values: Tensor) -> Tensor:
        return _sum(values.double().clone()).div_(self._count).to(values.dtype)

    def agree(self, is_so: bool) -> bool:
        return not _sum(torch.tensor(int(not is_so)))

    @torch.no_grad()
    def align(self, modules: Sequence[nn.Module], share: Share) -> None:
        """Averages the running statistics that came from shares, such as a user's batch norm's.

        All then take the first's state, since unlike CPUs round differently and would drift apart.
        """
        state = [each for module in modules for each in module.state_dict(keep_vars=True).values()]
        floats = [each for each in state if each.is_floating_point()]
        with _flattened([each for each in floats if not isinstance(each, nn.Parameter)]) as flat:
            flat.copy_(self.mean(share.weighted(flat.double())))
        for dtype in dict.fromkeys(each.dtype for each in state):
            with _flattened([each for each in state if each.dtype == dtype]) as flat, _talking():
                distributed.broadcast(flat, src=0)


class _GroupShare(Share):
    def __init__(self, rows: slice, of_rows: int, learners: int) -> None:
        self._rows, self._weight = rows, (rows.stop - rows.start) / of_rows
        self._of_rows, self._learners = of_rows, learners

    def of(self, batch: Batch) -> Batch:
        return replace(batch[self._rows], pooled=self._pooled)

    def average(self, weights: Sequence[Tensor]) -> None:
        """In one message. A user's network may use a weight for only some learners' rows."""
        grads = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        with _flattened(grads) as flat:
            _sum(flat.mul_(self._weight))
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = grad

    def weighted(self, value: Tensor) -> Tensor:
        return value * (self._weight * self._learners)

    def _pooled(self, values: Tensor) -> Tensor:
        updates = (self._rows.stop - self._rows.start) // len(values)  # that they were dealt to
        before, after = (
            values.new_zeros(rows // updates, *values.shape[1:])
            for rows in (self._rows.start, self._of_rows - self._rows.stop)
        )
        return _sum(torch.cat([before, values.detach(), after]))


def _sum(tensor: Tensor) -> Tensor:
    """In place. Only NCCL could be captured, and a fault in a graph would hang."""
    between_graphs(partial(_all_reduce, tensor))
    return tensor


def _all_reduce(tensor: Tensor) -> None:
    with _talking():
        distributed.all_reduce(tensor)


@contextmanager
def _flattened(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """As one message. What it holds at the end is copied back."""
    flat = torch.cat([each.flatten() for each in tensors])
    yield flat
    for each, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        each.copy_(part.view_as(each))


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise Fault(f"a learner lost touch with the others: {error!s:.300}") from None
