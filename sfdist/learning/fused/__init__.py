"""`PsiNetwork`'s passes on a CPU, with the backward pass written by hand. Do not extend it.

At this size, autograd spends more on everything between the matrix products than on them. Here
that is a few kernels. The modules keep the weights, and remain the definition that this is tested
against.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sfdist.agent.encoders import LeafSum
from sfdist.agent.encoders.vectors import Codes, VectorEncoder
from sfdist.agent.psi import PsiNetwork
from sfdist.learning.fast_path import Backward, Passes, Predict
from sfdist.learning.fused import kernels

_CACHED_FLOATS = 1 << 16  # larger tensors do not stay in a core's cache
Encode = Callable[[slice], tuple[Tensor, Backward]]  # for some of the rows


class _Activations(NamedTuple):
    normal: Tensor
    inverse_std: Tensor
    hidden: Tensor


class FusedPasses(Passes):
    _network: PsiNetwork

    def __init__(self, network: PsiNetwork, precision: torch.dtype) -> None:
        self._network, self._precision = network, precision
        self._linears = [each for each in network.trunk if isinstance(each, nn.Linear)]
        self._norms = [each for each in network.trunk if isinstance(each, nn.LayerNorm)]
        self._rows_at_once = max(_CACHED_FLOATS // network.z_gain.out_features, 1)
        self._no_bias = torch.zeros_like(network.z_gain.bias)

    @torch.no_grad()
    def psi(self, obs: list[Tensor], z: Tensor) -> Tensor:
        """[batch, actions, d]. The batch is innermost in memory, as the other axes are short."""
        encode, (weight, bias), parts = self._encoder_of(obs), self._head(), []
        for start in range(0, len(z), self._rows_at_once):
            i = slice(start, start + self._rows_at_once)
            hidden = self._trunk(encode(i)[0], self._network.z_gain(z[i]), z[i])[-1].hidden
            parts.append(weight.flatten(0, 1) @ hidden.T)
        return torch.cat(parts, dim=1).add_(bias.view(-1, 1)).T.unflatten(1, bias.shape)

    def taken(self, obs: list[Tensor], z: Tensor, action: Tensor) -> Predict:
        encode = self._encoder_of(obs)
        return lambda i: self._taken(*encode(i), z[i].contiguous(), action[i].contiguous())

    @torch.no_grad()
    def _taken(
        self, state: Tensor, encoder_backward: Backward, z: Tensor, action: Tensor
    ) -> tuple[Tensor, Backward]:
        network = self._network
        layers = self._trunk(state, gain := network.z_gain(z), z)
        hidden, (weight, bias) = layers[-1].hidden, self._head()
        kernels.read_action(weight, bias, action, hidden, psi := torch.empty(len(z), bias.shape[1]))

        @torch.no_grad()
        def backward(grad: Tensor) -> None:
            assert network.head.weight.grad is None, "these passes set gradients, and cannot add"
            grad = self._head_backward(weight, action, hidden, grad.contiguous())
            grad = self._trunk_backward(layers, grad)
            network.z_shift.weight.grad = _weight_grad(grad, z)
            _linear_backward(network.z_gain, grad * state, z)
            encoder_backward(grad.mul_(gain))

        return psi, backward

    def _encoder_of(self, obs: list[Tensor]) -> Encode:
        """Autograd takes any encoder but the one for a single vector."""
        encoder = self._network.encoder
        if isinstance(encoder, LeafSum) and len(encoder) == 1:
            (only,) = encoder
            if isinstance(only, VectorEncoder):
                return partial(_encode_vector, only, *only.inputs(obs[0]))

        def encode(i: slice) -> tuple[Tensor, Backward]:
            with torch.autocast("cpu", torch.bfloat16, self._precision == torch.bfloat16):
                state = encoder([leaf[i] for leaf in obs]).float()
            return state.detach().contiguous(), state.backward

        return encode

    def _trunk(self, state: Tensor, gain: Tensor, z: Tensor) -> list[_Activations]:
        x = (gain * state).addmm_(z, self._network.z_shift.weight.T)
        layers = [_norm_relu(self._norms[0], x, self._no_bias)]
        for linear, norm in zip(self._linears, self._norms[1:], strict=True):
            x = _product(layers[-1].hidden, linear.weight.T, self._precision)
            layers.append(_norm_relu(norm, x, linear.bias))
        return layers

    def _trunk_backward(self, layers: list[_Activations], grad: Tensor) -> Tensor:
        for i, linear in reversed(list(enumerate(self._linears))):
            linear.bias.grad = _norm_relu_backward(self._norms[i + 1], layers[i + 1], grad)
            grad = grad.to(self._precision)  # once for both products
            linear.weight.grad = _product(grad.T, layers[i].hidden, self._precision)
            grad = _product(grad, linear.weight, self._precision)
        _norm_relu_backward(self._norms[0], layers[0], grad)
        return grad

    def _head(self) -> tuple[Tensor, Tensor]:
        """One layer [actions, d, width] that does the dueling head's sums and scaling too."""
        head, scale = self._network.head, self._network.scale
        weight = _dueling(head.weight.view(-1, len(scale), head.in_features)).mul_(scale[:, None])
        return weight, _dueling(head.bias.view(-1, len(scale))).mul_(scale)

    def _head_backward(
        self, weight: Tensor, action: Tensor, hidden: Tensor, grad: Tensor
    ) -> Tensor:
        head, scale = self._network.head, self._network.scale
        found = torch.zeros_like(hidden), torch.zeros_like(weight), torch.zeros(weight.shape[:2])
        kernels.read_action_backward(weight, action, hidden, grad, *found)
        hidden_grad, weight_grad, bias_grad = found
        head.weight.grad = _dueling_backward(weight_grad.mul_(scale[:, None])).view_as(head.weight)
        head.bias.grad = _dueling_backward(bias_grad.mul_(scale)).flatten()
        return hidden_grad


@torch.no_grad()
def _encode_vector(
    encoder: VectorEncoder, values: Tensor, codes: Codes | None, i: slice
) -> tuple[Tensor, Backward]:
    values = values[i]
    codes = codes and Codes(codes.table, codes.rows[i].contiguous(), codes.weight[i].contiguous())

    def backward(grad: Tensor) -> None:
        _linear_backward(encoder.linear, grad, values)
        if codes:
            codes.table.grad = torch.zeros_like(codes.table)
            kernels.add_codes_backward(grad, codes.rows, codes.weight, codes.table.grad)

    state = encoder.linear(values)
    if codes:
        kernels.add_codes(*codes, state)
    return state, backward


def _dueling(parts: Tensor) -> Tensor:
    """[1 + actions, ...] -> [actions, ...]: the value, and each advantage less their mean."""
    return parts[1:] + (parts[0] - parts[1:].mean(0))


def _dueling_backward(grad: Tensor) -> Tensor:
    total = grad.sum(0, keepdim=True)
    return torch.cat([total, grad.sub(total, alpha=1 / len(grad))])


def _norm_relu(norm: nn.LayerNorm, x: Tensor, bias: Tensor) -> _Activations:
    layer = _Activations(x, x.new_empty(len(x)), torch.empty_like(x))
    kernels.norm_relu(bias, norm.weight, norm.bias, *layer)
    return layer


def _norm_relu_backward(norm: nn.LayerNorm, layer: _Activations, grad: Tensor) -> Tensor:
    """Takes `grad` back through the layer in place. Gives the gradient of the bias before it."""
    norm.weight.grad, norm.bias.grad, bias_grad = torch.zeros(3, grad.shape[1]).unbind()
    kernels.norm_relu_backward(
        norm.weight, *layer, grad, norm.weight.grad, norm.bias.grad, bias_grad
    )
    return bias_grad


def _linear_backward(linear: nn.Linear, grad: Tensor, inputs: Tensor) -> None:
    linear.weight.grad, linear.bias.grad = _weight_grad(grad, inputs), grad.sum(0)


def _weight_grad(grad: Tensor, inputs: Tensor) -> Tensor:
    return (inputs.T @ grad).T.contiguous()  # for few inputs, five times as fast as grad.T @ inputs


def _product(left: Tensor, right: Tensor, precision: torch.dtype) -> Tensor:
    return (left.to(precision) @ right.to(precision)).float()
