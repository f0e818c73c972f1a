"""The one function through which a statistic of a batch sees the rows of every learner."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor

_gatherers: list[Callable[[Tensor], Tensor]] = []


def pooled(rows: Tensor) -> Tensor:
    """These rows or, if they are one learner's share of a batch, the whole of it. No gradient."""
    return _gatherers[-1](rows.detach()) if _gatherers else rows.detach()


@contextmanager
def pooling(gather: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """In here, the networks are given a share of a batch."""
    _gatherers.append(gather)
    try:
        yield
    finally:
        _gatherers.pop()
