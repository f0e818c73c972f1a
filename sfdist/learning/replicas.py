"""Data-parallel learners, as one of them sees the group.

Each learner is given the whole block of rows, and draws the same z for it. They divide the passes
of the networks and SOAP's rotations, which are most of the work. So any number learn what one
would, to rounding.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, distributed

from sfdist.agent.model import Model
from sfdist.agent.pooling import pooling
from sfdist.base.errors import Fault
from sfdist.data.tensors import on_device


class Replicas:
    """A learner that works alone."""

    rank, count = 0, 1

    def share(self, rows: int) -> slice:
        """This learner's part of so many rows."""
        return self._share_of(self.rank, rows)

    def _share_of(self, rank: int, rows: int) -> slice:
        return slice(rows * rank // self.count, rows * (rank + 1) // self.count)

    def share_of_batch(self, rows: int, batch: int, batches: int) -> slice:
        """This learner's part of one of several batches, to which the rows are dealt in turn."""
        own = range(batch, rows, batches)
        own = own[self.share(len(own))]
        return slice(own.start, own.stop, batches)

    def on_a_share(self) -> AbstractContextManager[None]:
        """Around a pass over a share of a batch, whose statistics are to be the whole batch's."""
        return nullcontext()

    def divided(self, work: Callable[[slice], Tensor], rows: int) -> Tensor:
        """`work` for all rows, of which each learner does its share. It carries no gradient."""
        return work(self.share(rows))

    def complete(self, whole: Tensor, lengths: list[int]) -> None:
        """Fills in the others' parts of a tensor, whose parts have these lengths in turn."""

    def average(self, weights: Sequence[Tensor], loss: Tensor) -> Tensor:
        """Makes the weights' gradients those of the whole batch, and returns its loss."""
        return loss

    def align(self, model: Model) -> None:
        """Leaves every learner with the same model."""


class GroupReplicas(Replicas):
    """One of the learners in torch's default process group."""

    def __init__(self, batch_size: int) -> None:
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
        self._weight = len(range(batch_size)[self.share(batch_size)]) / batch_size

    def on_a_share(self) -> AbstractContextManager[None]:
        return pooling(self._gather)

    def divided(self, work: Callable[[slice], Tensor], rows: int) -> Tensor:
        if rows < self.count:  # some would have none, which a network may not take
            return work(slice(0, rows))
        shares = [self._share_of(rank, rows) for rank in range(self.count)]
        return _joined(work(shares[self.rank]), [each.stop - each.start for each in shares])

    def complete(self, whole: Tensor, lengths: list[int]) -> None:
        whole.copy_(_joined(whole.split(lengths)[self.rank], lengths))

    def average(self, weights: Sequence[Tensor], loss: Tensor) -> Tensor:
        """In one message. The loss goes too, so that all of them meet a NaN in the same update."""
        trained = [weight for weight in weights if weight.requires_grad]
        parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in trained]
        # A user's network may use a weight for one learner's rows and not for another's.
        parts += [on_device(np.array([w.grad is not None for w in trained]), loss.device), loss]
        flat = _sum(torch.cat([each.flatten() for each in parts]).mul_(self._weight))
        *means, is_used, mean_loss = flat.split([each.numel() for each in parts])
        for place, (weight, mean) in enumerate(zip(trained, means, strict=True)):
            if weight.grad is not None or is_used[place]:
                weight.grad = mean.view_as(weight).to(weight.dtype)
        return mean_loss.view_as(loss).clone()

    @torch.no_grad()
    def align(self, model: Model) -> None:
        """Averages the running statistics that are not pooled, such as a user's batch norm's.

        All then take the first's model, since unlike CPUs round differently and would drift apart.
        """
        buffers = (*model.psi.buffers(), *model.features.buffers())
        statistics = [each for each in buffers if each.is_floating_point()]
        with flattened(statistics, torch.float64) as flat:
            flat.copy_(_sum(flat) / self.count)
        state = list(model.state_dict().values())
        for dtype in dict.fromkeys(each.dtype for each in state):
            with flattened([each for each in state if each.dtype == dtype]) as flat, _talking():
                distributed.broadcast(flat, src=0)

    def _gather(self, part: Tensor) -> Tensor:
        return _joined(part, _joined(torch.tensor([len(part)]), [1] * self.count).tolist())


def _joined(part: Tensor, lengths: list[int]) -> Tensor:
    """Not `all_gather`, which needs parts of one length and in gloo takes twice as long."""
    whole, count = part.new_empty((sum(lengths), *part.shape[1:])), len(lengths)
    with _talking():
        copies = torch.cat([part.detach()] * count).contiguous()
        distributed.all_to_all_single(whole, copies, lengths, [len(part)] * count)
    return whole


def _sum(tensor: Tensor) -> Tensor:
    with _talking():
        distributed.all_reduce(tensor)
    return tensor


@contextmanager
def flattened(tensors: Sequence[Tensor], dtype: torch.dtype | None = None) -> Iterator[Tensor]:
    """As one message. What it holds at the end is copied back."""
    flat = torch.cat([each.flatten().to(dtype) for each in tensors])
    yield flat
    for each, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        each.copy_(part.view_as(each))


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise Fault(f"a learner lost touch with the others: {error!s:.300}") from None
