"""A GRU whose state is cleared wherever an episode begins, which `nn.GRU` cannot do."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def unroll(gru: nn.GRU, inputs: Tensor, follows: Tensor, window: int) -> Tensor:
    """Each row's state, which starts from zero unless the row follows the one above.

    inputs: [rows, width], follows: [rows] -> [rows, units]
    """

    def by_time(rows: Tensor) -> Tensor:
        padded = functional.pad(rows, (0, 0, 0, -len(rows) % window))
        return padded.unflatten(0, (-1, window)).transpose(0, 1).contiguous()

    weight_ih, weight_hh, bias_ih, bias_hh = gru.parameters()
    gates = functional.linear(by_time(inputs), weight_ih, bias_ih)
    hidden = _Recurrence.apply(gates, by_time(follows[:, None].float()), weight_hh, bias_hh)
    return hidden.transpose(0, 1).flatten(0, 1)[: len(inputs)]


class _Recurrence(torch.autograd.Function):
    """r, u = sigmoid(x_ru + g_ru), n = tanh(x_n + r g_n), h' = (1 - u) n + u h, with g = W h + b.

    Only what depends on the step before is in the loops, which makes a third of autograd's calls.
    Tensors are [time, windows, ...].
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, kept: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        units, transposed = weight.shape[1], weight.T.contiguous()
        g = bias.repeat(*x.shape[:2], 1)
        g[..., :-units] += x[..., :-units]  # becomes r, u and g_n
        n = x[..., -units:].clone()
        before, hidden = torch.empty_like(n), torch.empty_like(n)
        h = torch.zeros_like(n[0])
        columns = g, g[..., :-units], *g.chunk(3, dim=-1), n, kept, before, hidden
        for g_t, ru, r, u, g_n, n_t, kept_t, before_t, hidden_t in zip(*columns, strict=True):
            g_t.addmm_(torch.mul(h, kept_t, out=before_t), transposed)
            ru.sigmoid_()
            h = torch.lerp(n_t.addcmul_(r, g_n).tanh_(), before_t, u, out=hidden_t)
        ctx.save_for_backward(weight, g, n, before, kept)
        return hidden

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        weight, g, n, before, kept = ctx.saved_tensors
        r, u, g_n = g.chunk(3, dim=-1)
        grad = grad.clone(memory_format=torch.contiguous_format)
        by_n = (1 - u) * (1 - n * n)
        by_g = torch.stack([by_n * g_n * r * (1 - r), (before - n) * u * (1 - u), by_n * r], dim=2)
        passed = torch.zeros_like(grad[0])
        for grad_t, by_g_t, u_t, kept_t in reversed(list(zip(grad, by_g, u, kept, strict=True))):
            by_g_t.mul_(grad_t.add_(passed)[:, None])
            passed = (grad_t * u_t).addmm_(by_g_t.flatten(1), weight).mul_(kept_t)
        grad_x = torch.cat([by_g[:, :, :2].flatten(2), by_n * grad], dim=2)
        grad_g = by_g.flatten(2).flatten(0, 1)
        return grad_x, None, grad_g.T @ before.flatten(0, 1), grad_g.sum(0)
