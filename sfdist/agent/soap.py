"""One-sided SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each matrix's gradients.

Hidden units are strongly correlated, so plain Adam spends most steps on a few directions. The small
differences between actions lie in the others.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from sfdist.agent.torch_state import as_arrays, as_tensors
from sfdist.state import State

_MOMENTUM, _SQUARE_MEMORY, _EPSILON = 0.9, 0.99, 1e-8
_OBSERVE_EVERY, _TURN_EVERY = 4, 40  # updates
_LONGEST_SIDE = 512  # a basis costs the cube of its side


class Soap:
    """Works on flat copies of all gradients, so that Adam's part is a few calls in all."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self._parameters = [each for each in parameters if each.requires_grad and each.numel()]
        self._weight_decay = weight_decay
        sizes = [each.numel() for each in self._parameters]
        flat = self._parameters[0].new_zeros((3, sum(sizes)))
        self._work, self._mean, self._square = flat
        self._steps = 0
        self._matrices = dict[int, _Matrix]()  # by their place among the weights of several axes
        self._plain, self._plain_work = list[Tensor](), list[Tensor]()
        number = -1
        for parameter, shares in zip(self._parameters, flat.split(sizes, dim=1), strict=True):
            number += parameter.ndim > 1
            if _Matrix.suits(parameter):
                self._matrices[number] = _Matrix(parameter, shares)
            else:
                self._plain.append(parameter)
                self._plain_work.append(shares[0].view_as(parameter))

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Uses the gradients up."""
        self._steps += 1
        if self._plain:
            torch._foreach_copy_(self._plain_work, list(map(_take_gradient, self._plain)))
        for matrix in self._matrices.values():
            matrix.take_gradient(self._steps)

        self._mean.lerp_(self._work, 1 - _MOMENTUM)
        self._square.lerp_(self._work.square_(), 1 - _SQUARE_MEMORY)
        torch.sqrt(self._square, out=self._work)
        torch.div(self._mean, self._work.add_(_EPSILON), out=self._work)

        unbiased = math.sqrt(1 - _SQUARE_MEMORY**self._steps) / (1 - _MOMENTUM**self._steps)
        kept, size = 1 - learning_rate * self._weight_decay, learning_rate * unbiased
        for matrix in self._matrices.values():
            matrix.descend(kept, size)
        if self._plain:
            torch._foreach_mul_(self._plain, self._work.new_full((), kept))
            torch._foreach_add_(self._plain, self._plain_work, alpha=-size)

    def state_dict(self) -> State:
        return {"steps": self._steps, "tensors": as_arrays(self._tensors())}

    def load_state_dict(self, state: State) -> None:
        self._steps, saved = state["steps"], as_tensors(state["tensors"])
        for name, tensor in self._tensors().items():
            tensor.copy_(saved[name])
        for number, matrix in self._matrices.items():
            if (other := saved.get(f"basis {number} {1 - matrix.axis}")) is not None:
                matrix.leave_second_basis(other.to(matrix.basis))

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"mean": self._mean, "square": self._square}
        for number, matrix in self._matrices.items():
            tensors[f"basis {number} {matrix.axis}"] = matrix.basis
            tensors[f"covariance {number} {matrix.axis}"] = matrix.covariance
        return tensors


class _Matrix:
    """One weight's share of the flat tensors, and a basis for its inputs, or else its outputs.

    A basis for both sides costs twice as much, and learns no better.
    """

    def __init__(self, parameter: Tensor, shares: Tensor) -> None:
        self._parameter = parameter
        self.axis = int(parameter[0].numel() <= _LONGEST_SIDE)
        self._weight = self._oriented(parameter.detach())
        self._work, self._mean, self._square = map(self._oriented, shares)
        self.basis = torch.eye(self._work.shape[1], device=shares.device)
        self.covariance = torch.zeros_like(self.basis)

    @staticmethod
    def suits(parameter: Tensor) -> bool:
        is_matrix = parameter.ndim > 1 and parameter.is_contiguous()
        return is_matrix and min(len(parameter), parameter[0].numel()) <= _LONGEST_SIDE

    def take_gradient(self, step: int) -> None:
        gradient = self._oriented(_take_gradient(self._parameter).contiguous())
        if step % _OBSERVE_EVERY == 0:
            memory = _SQUARE_MEMORY**_OBSERVE_EVERY
            self.covariance.addmm_(gradient.T, gradient, beta=memory, alpha=1 - memory)
        if step % _TURN_EVERY == 0:
            self._turn()
        torch.mm(gradient, self.basis, out=self._work)

    def descend(self, kept: float, size: float) -> None:
        self._weight.addmm_(self._work, self.basis.T, beta=kept, alpha=-size)

    def leave_second_basis(self, basis: Tensor) -> None:
        """A checkpoint may have its moments in a basis for the other side too."""
        self._mean.copy_(basis @ self._mean)
        self._square.copy_(basis.square() @ self._square)

    def _turn(self) -> None:
        """One step of orthogonal iteration towards the eigenvectors, with the moments in tow."""
        mean, covariance, basis = self._mean @ self.basis.T, self.covariance, self.basis
        # Scaled, and with a ridge: a direction that has had no gradient then stays as it is.
        image = covariance / covariance.trace().clamp(min=1e-30) @ basis + 1e-7 * basis
        order = (basis * image).sum(0).argsort(descending=True, stable=True)
        basis.copy_(torch.linalg.qr(image[:, order]).Q)
        self._square.copy_(self._square[:, order])
        self._mean.copy_(mean @ basis)

    def _oriented(self, values: Tensor) -> Tensor:
        """A view whose columns are the side that has the basis."""
        matrix = values.view(len(self._parameter), -1)
        return matrix if self.axis else matrix.T


def _take_gradient(parameter: Tensor) -> Tensor:
    gradient, parameter.grad = parameter.grad, None
    return torch.zeros_like(parameter) if gradient is None else gradient
