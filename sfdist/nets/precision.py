"""Where bf16 may stand in for fp32. The learner decides whether it does."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_uses_bf16 = ContextVar("uses_bf16", default=False)


@contextmanager
def hidden_precision(dtype: torch.dtype) -> Iterator[None]:
    token = _uses_bf16.set(dtype == torch.bfloat16)
    try:
        yield
    finally:
        _uses_bf16.reset(token)


def low_precision(beside: Tensor) -> AbstractContextManager[object]:
    if not _uses_bf16.get():
        return nullcontext()
    # A cached copy of a weight would go stale in a graph.
    return torch.autocast(beside.device.type, torch.bfloat16, cache_enabled=False)


def full_precision(beside: Tensor) -> AbstractContextManager[object]:
    """For a part of an encoder that cannot bear bf16."""
    return torch.autocast(beside.device.type, enabled=False) if _uses_bf16.get() else nullcontext()


class Trunk(nn.Sequential):
    """Hidden layers, which the learner may compile or run in bf16. The output is fp32."""

    def forward(self, inputs: Tensor) -> Tensor:
        with low_precision(inputs):
            return self.layers(inputs).float()

    def layers(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs)

    def compile_layers(self) -> None:
        self.layers = torch.compile(self.layers)  # type: ignore[method-assign]
