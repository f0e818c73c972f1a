"""Layers that give what torch's own do, in less time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_CACHED_FLOATS = 1 << 16  # larger tensors do not stay in a core's cache


def in_pieces(network: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """network(*inputs), for a few rows at a time if that is faster. inputs[0]: [rows, width]"""
    rows = max(_CACHED_FLOATS // inputs[0].shape[1], 1)
    is_whole = torch.is_grad_enabled() or torch.compiler.is_exporting() or not inputs[0].is_cpu
    if is_whole or len(inputs[0]) <= rows:
        return network(*inputs)
    pieces = (each.split(rows) for each in inputs)
    return torch.cat(list(map(network, *pieces)))


class NarrowLinear(nn.Linear):
    """For few inputs. With the weight laid out this way, its gradient takes a fifth of the time."""

    def forward(self, inputs: Tensor, added: Tensor | None = None) -> Tensor:
        """inputs: [rows, in]. Without a bias, it needs something to be `added` to."""
        return torch.addmm(
            self.bias if added is None else added, inputs, self.weight.T.contiguous()
        )


def sum_of_rows(table: Tensor, index: Tensor, weight: Tensor | None) -> Tensor:
    """table: [n, width], index, weight: [batch, k] -> [batch, width]"""
    # A bag cannot take a loss on the observation's gradient, and in ONNX it is a slow loop.
    if torch.compiler.is_exporting() or (weight is not None and weight.requires_grad):
        return (table[index] if weight is None else table[index] * weight[..., None]).sum(1)
    return _Bag.apply(table, index, weight)


class _Bag(torch.autograd.Function):
    """`embedding_bag`, whose gradient is another bag: for each row of the table, of its users."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor, weight: Tensor | None) -> Tensor:
        ctx.save_for_backward(index, weight)
        ctx.rows = len(table)
        return functional.embedding_bag(
            index, table.detach(), mode="sum", per_sample_weights=weight
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        index, weight = ctx.saved_tensors
        used, order = index.flatten().sort(stable=True)
        offsets = torch.searchsorted(used, torch.arange(ctx.rows, device=index.device))
        users = torch.arange(len(index), device=index.device).repeat_interleave(index.shape[1])
        table_grad = functional.embedding_bag(
            users.index_select(0, order),
            grad.contiguous(),
            offsets,
            mode="sum",
            per_sample_weights=None if weight is None else weight.flatten().index_select(0, order),
        )
        return table_grad, None, None
