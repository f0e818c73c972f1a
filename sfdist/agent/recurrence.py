"""A GRU over packed sequences. On a CPU, torch's own backward pass takes three times as long."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence


def unroll(gru: nn.GRU, inputs: Tensor, sequence: Tensor, place: Tensor) -> Tensor:
    """Each row's state, from zeros. Rows come in any order, with their sequence and place in it."""
    longest_first = sequence.bincount().argsort(descending=True, stable=True).argsort()
    order = (place * len(place) + longest_first[sequence]).argsort()
    packed, counts = inputs.index_select(0, order), place.bincount().cpu()
    if inputs.is_cuda:
        hidden = gru(PackedSequence(packed, counts))[0].data
    else:
        weight_ih, weight_hh, bias_ih, bias_hh = gru.parameters()
        gates = functional.linear(packed, weight_ih, bias_ih)
        hidden = _Recurrence.apply(gates, weight_hh, bias_hh, counts.tolist())
    return hidden.index_select(0, order.argsort())


class _Recurrence(torch.autograd.Function):
    """r, u = sigmoid(x_ru + g_ru), n = tanh(x_n + r g_n), h' = (1 - u) n + u h, with g = W h + b.

    Only what depends on the step before is in the loops. The weights' gradient is one product.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, counts: list[int]) -> Tensor:
        units, transposed = weight.shape[1], weight.T.contiguous()
        g = bias.repeat(len(x), 1)
        g[:, :-units] += x[:, :-units]  # becomes r, u and g_n
        n, hidden = x[:, -units:].clone(), x.new_empty(len(x), units)
        h, before = x.new_zeros(counts[0], units), []
        columns = g, g[:, :-units], *g.chunk(3, dim=1), n, hidden
        for g_t, ru, r, u, g_n, n_t, out in zip(*(c.split(counts) for c in columns), strict=True):
            before.append(h := h[: len(g_t)])
            g_t.addmm_(h, transposed)
            ru.sigmoid_()
            h = torch.lerp(n_t.addcmul_(r, g_n).tanh_(), h, u, out=out)
        ctx.save_for_backward(weight, g, n, torch.cat(before))
        ctx.counts = counts
        return hidden

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, g, n, before = ctx.saved_tensors
        (r, u, g_n), grad = g.chunk(3, dim=1), grad.clone()
        by_n = (1 - u) * (1 - n * n)
        by_g = torch.stack([by_n * g_n * r * (1 - r), (before - n) * u * (1 - u), by_n * r], dim=1)
        steps = list(zip(*(c.split(ctx.counts) for c in (grad, by_g, u)), strict=True))
        for t, (grad_t, by_g_t, u_t) in reversed(list(enumerate(steps))):
            by_g_t.mul_(grad_t[:, None])
            if t:
                earlier = steps[t - 1][0][: len(grad_t)]
                earlier.addcmul_(grad_t, u_t).addmm_(by_g_t.flatten(1), weight)
        grad_g = by_g.flatten(1)
        grad_x = torch.cat([by_g[:, :2].flatten(1), by_n * grad], dim=1)
        return grad_x, grad_g.T @ before, grad_g.sum(0), None
