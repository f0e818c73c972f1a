"""Loops that Numba compiles for this CPU. Each does in one pass what takes torch several.

They check no bounds, so only `FusedPasses` calls them. An argument that a kernel writes comes after
those that it only reads, and every `*_grad` is added to.
"""

import inspect
import pickle
from collections.abc import Callable
from functools import partial
from typing import Annotated

import numba
import numpy as np
from torch import Tensor

Vector = Annotated[np.ndarray, numba.float32[::1]]
Matrix = Annotated[np.ndarray, numba.float32[:, ::1]]
Matrices = Annotated[np.ndarray, numba.float32[:, :, ::1]]
Index = Annotated[np.ndarray, numba.int64[::1]]
Indices = Annotated[np.ndarray, numba.int64[:, ::1]]

_ZERO, _ONE = np.float32(0), np.float32(1)  # a plain literal would turn a sum into float64
_NORM_EPSILON = np.float32(1e-5)  # as in torch's LayerNorm
_KEEPING_NAN = {"reassoc", "contract", "arcp", "nsz"}


def _kernel(loop: Callable[..., None]) -> Callable[..., None]:
    """Compiled for its annotations, once on each machine. The result takes tensors."""
    parameters = inspect.signature(loop).parameters.values()
    signature = numba.void(*(each.annotation.__metadata__[0] for each in parameters))
    compiler = partial(numba.njit, signature, fastmath=_KEEPING_NAN, error_model="numpy")
    try:
        compiled = compiler(cache=True)(loop)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # no room, or a damaged cache
        compiled = compiler()(loop)
    return lambda *tensors: compiled(*map(Tensor.numpy, tensors))


@_kernel
def add_codes(table: Matrix, index: Indices, weight: Matrix, x: Matrix) -> None:
    for row in range(len(x)):
        for entry in range(index.shape[1]):
            code, share = table[index[row, entry]], weight[row, entry]
            for unit in range(x.shape[1]):
                x[row, unit] += share * code[unit]


@_kernel
def add_codes_backward(grad: Matrix, index: Indices, weight: Matrix, table_grad: Matrix) -> None:
    for row in range(len(grad)):
        for entry in range(index.shape[1]):
            code_grad, share = table_grad[index[row, entry]], weight[row, entry]
            for unit in range(grad.shape[1]):
                code_grad[unit] += share * grad[row, unit]


@_kernel
def norm_relu(
    bias: Vector, gain: Vector, shift: Vector, x: Matrix, inverse_std: Vector, hidden: Matrix
) -> None:
    """hidden = relu(layer_norm(x + bias)). `x` is left normalised, for the backward pass."""
    width = x.shape[1]
    per_unit = _ONE / np.float32(width)
    for row in range(len(x)):
        total = square = _ZERO
        for unit in range(width):
            total += x[row, unit] + bias[unit]
        mean = total * per_unit
        for unit in range(width):
            centred = x[row, unit] + bias[unit] - mean
            x[row, unit] = centred
            square += centred * centred
        inverse = inverse_std[row] = _ONE / np.sqrt(square * per_unit + _NORM_EPSILON)
        for unit in range(width):
            normal = x[row, unit] * inverse
            x[row, unit] = normal
            value = normal * gain[unit] + shift[unit]
            hidden[row, unit] = _ZERO if value < _ZERO else value


@_kernel
def norm_relu_backward(
    gain: Vector,
    normal: Matrix,
    inverse_std: Vector,
    hidden: Matrix,
    grad: Matrix,
    gain_grad: Vector,
    shift_grad: Vector,
    bias_grad: Vector,
) -> None:
    """`grad` goes in as that of `hidden`, and comes out as that of x."""
    width = grad.shape[1]
    per_unit = _ONE / np.float32(width)
    for row in range(len(grad)):
        total = along = _ZERO
        for unit in range(width):
            passed = grad[row, unit] * np.float32(hidden[row, unit] > _ZERO)
            gain_grad[unit] += passed * normal[row, unit]
            shift_grad[unit] += passed
            passed *= gain[unit]
            grad[row, unit] = passed
            total += passed
            along += passed * normal[row, unit]
        mean, along, inverse = total * per_unit, along * per_unit, inverse_std[row]
        for unit in range(width):
            passed = (grad[row, unit] - mean - along * normal[row, unit]) * inverse
            grad[row, unit] = passed
            bias_grad[unit] += passed


@_kernel
def read_action(weight: Matrices, bias: Matrix, action: Index, hidden: Matrix, psi: Matrix) -> None:
    """The last layer [actions, d, width], for each row's own action alone."""
    for row in range(len(hidden)):
        for feature in range(psi.shape[1]):
            weights, total = weight[action[row], feature], bias[action[row], feature]
            for unit in range(hidden.shape[1]):
                total += weights[unit] * hidden[row, unit]
            psi[row, feature] = total


@_kernel
def read_action_backward(
    weight: Matrices,
    action: Index,
    hidden: Matrix,
    grad: Matrix,
    hidden_grad: Matrix,
    weight_grad: Matrices,
    bias_grad: Matrix,
) -> None:
    for row in range(len(hidden)):
        for feature in range(grad.shape[1]):
            place, passed = (action[row], feature), grad[row, feature]
            weights, weights_grad = weight[place], weight_grad[place]
            bias_grad[place] += passed
            for unit in range(hidden.shape[1]):
                hidden_grad[row, unit] += passed * weights[unit]
                weights_grad[unit] += passed * hidden[row, unit]
