"""Data-parallel learners, as one of them sees the group.

Each learner is given the whole block of rows, and draws the same z for it. They divide the passes
of the networks, which are most of the work. So any number learn what one would, to rounding.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, distributed

from sfdist.agent.model import Model
from sfdist.agent.pooling import pooling
from sfdist.base.errors import Fault


class Replicas:
    """A learner that works alone."""

    def share(self, rows: int) -> slice:
        """This learner's part of so many rows."""
        return slice(0, rows)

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

    def average(self, weights: Sequence[Tensor], loss: Tensor) -> Tensor:
        """Makes the weights' gradients those of the whole batch, and returns its loss."""
        return loss

    def align(self, model: Model) -> None:
        """Leaves every learner with the same model."""


class GroupReplicas(Replicas):
    """One of the learners in torch's default process group."""

    def __init__(self, batch_size: int) -> None:
        self._rank, self._count = distributed.get_rank(), distributed.get_world_size()
        self._weight = len(range(batch_size)[self.share(batch_size)]) / batch_size

    def share(self, rows: int) -> slice:
        return slice(rows * self._rank // self._count, rows * (self._rank + 1) // self._count)

    def on_a_share(self) -> AbstractContextManager[None]:
        return pooling(self._gather)

    def divided(self, work: Callable[[slice], Tensor], rows: int) -> Tensor:
        own = self.share(rows)
        # With fewer rows than learners some would have none, which a network may not take.
        return _joined(work(own), own.start, rows) if rows >= self._count else work(slice(0, rows))

    def average(self, weights: Sequence[Tensor], loss: Tensor) -> Tensor:
        """In one message. The loss goes too, so that all of them meet a NaN in the same update."""
        trained = [weight for weight in weights if weight.requires_grad]
        parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in trained]
        flat = _sum(torch.cat([each.flatten() for each in (*parts, loss)]).mul_(self._weight))
        *means, mean_loss = flat.split([each.numel() for each in (*parts, loss)])
        for weight, mean in zip(trained, means, strict=True):
            if weight.grad is not None:
                weight.grad = mean.view_as(weight).to(weight.dtype)
        return mean_loss.view_as(loss).clone()

    @torch.no_grad()
    def align(self, model: Model) -> None:
        """Averages the running statistics that are not pooled, such as a user's batch norm's.

        All then take the first's model, since unlike CPUs round differently and would drift apart.
        """
        buffers = (*model.psi.buffers(), *model.features.buffers())
        statistics = [each for each in buffers if each.is_floating_point()]
        flat = _sum(torch.cat([each.double().flatten() for each in statistics])) / self._count
        for each, mean in zip(statistics, flat.split([s.numel() for s in statistics]), strict=True):
            each.copy_(mean.view_as(each))
        state = list(model.state_dict().values())
        for dtype in dict.fromkeys(each.dtype for each in state):
            alike = [each for each in state if each.dtype == dtype]
            flat = torch.cat([each.flatten() for each in alike])
            with _talking():
                distributed.broadcast(flat, src=0)
            for each, first in zip(alike, flat.split([a.numel() for a in alike]), strict=True):
                each.copy_(first.view_as(each))

    def _gather(self, part: Tensor) -> Tensor:
        sizes = _joined(torch.tensor([len(part)]), self._rank, self._count).tolist()
        return _joined(part, sum(sizes[: self._rank]), sum(sizes))


def _joined(part: Tensor, start: int, rows: int) -> Tensor:
    """As a sum with zeros, which is exact, and takes parts of unequal lengths."""
    whole = part.new_zeros((rows, *part.shape[1:]))
    whole[start : start + len(part)] = part
    return _sum(whole)


def _sum(tensor: Tensor) -> Tensor:
    with _talking():
        distributed.all_reduce(tensor)
    return tensor


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise Fault(f"a learner lost touch with the others: {error!s:.300}") from None
