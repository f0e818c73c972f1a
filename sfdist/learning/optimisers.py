"""AdamW and SOAP. State is saved by each weight's name, so the order of layers is free."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from sfdist.base.state import State
from sfdist.data.tensors import as_arrays, as_tensors

_MOMENTUM, _SQUARE_MEMORY, _EPSILON = 0.9, 0.99, 1e-8
_OBSERVE_EVERY, _TURN_EVERY = 4, 40  # updates
_LONGEST_SIDE = 512  # a basis costs the cube of its side


def build_optimiser(
    kind: str, named_weights: Iterable[tuple[str, Tensor]], weight_decay: float
) -> torch.optim.Optimizer:
    if kind == "adam":
        return torch.optim.AdamW(named_weights, weight_decay=weight_decay, fused=True)
    return Soap(named_weights, weight_decay)


def optimiser_state(optimiser: torch.optim.Optimizer) -> State:
    names, state = optimiser.param_groups[0]["param_names"], optimiser.state_dict()["state"]
    return {names[place]: as_arrays(state[place]) for place in sorted(state)}


def load_optimiser_state(optimiser: torch.optim.Optimizer, saved: State) -> None:
    names = optimiser.param_groups[0]["param_names"]
    state = {names.index(name): as_tensors(moments) for name, moments in saved.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


class Soap(torch.optim.Optimizer):
    """Vyas et al. (2024): Adam, run in the eigenbasis of each weight matrix's gradients.

    Hidden units are strongly correlated, so plain Adam spends most steps on a few directions. The
    small differences between actions lie in the others. Each weight's moments are views of flat
    tensors, so that Adam's part is a few calls in all.
    """

    def __init__(self, weights: Iterable[Any], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})
        trained = [p for p in self.param_groups[0]["params"] if p.requires_grad and p.numel()]
        sizes = [each.numel() for each in trained]
        flat = trained[0].new_zeros((3, sum(sizes)))
        self._work, self._mean, self._square = flat
        self._steps = torch.zeros((), dtype=torch.int64)
        self._matrices = list[_Matrix]()
        self._vectors, self._vector_work = list[Tensor](), list[Tensor]()
        for weight, shares in zip(trained, flat.split(sizes, dim=1), strict=True):
            self.state[weight] = {"step": self._steps, "mean": shares[1], "square": shares[2]}
            if weight.ndim > 1:
                self._matrices.append(matrix := _Matrix(weight, shares))
                for axis, basis in matrix.bases.items():
                    self.state[weight][f"basis {axis}"] = basis
                    self.state[weight][f"covariance {axis}"] = matrix.covariances[axis]
            else:
                self._vectors.append(weight)
                self._vector_work.append(shares[0].view_as(weight))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        steps, (group,) = int(self._steps.add_(1)), self.param_groups
        if self._vectors:
            torch._foreach_copy_(self._vector_work, list(map(_gradient, self._vectors)))
        for matrix in self._matrices:
            matrix.take_gradient(steps)

        self._mean.lerp_(self._work, 1 - _MOMENTUM)
        self._square.lerp_(self._work.square_(), 1 - _SQUARE_MEMORY)
        torch.sqrt(self._square, out=self._work)
        torch.div(self._mean, self._work.add_(_EPSILON), out=self._work)

        unbiased = math.sqrt(1 - _SQUARE_MEMORY**steps) / (1 - _MOMENTUM**steps)
        kept, size = 1 - group["lr"] * group["weight_decay"], group["lr"] * unbiased
        for matrix in self._matrices:
            matrix.descend(kept, size)
        if self._vectors:
            torch._foreach_mul_(self._vectors, self._work.new_full((), kept))
            torch._foreach_add_(self._vectors, self._vector_work, alpha=-size)

    step.hooked = True  # type: ignore[attr-defined]  # torch's hooks cost a tenth of a small step

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """In place, so that the views stay views."""
        for place, saved in state_dict["state"].items():
            for name, tensor in self.state[self.param_groups[0]["params"][place]].items():
                tensor.copy_(saved[name])


class _Matrix:
    """One weight's share of the flat tensors, and a basis for each of its axes that is short."""

    def __init__(self, parameter: Tensor, shares: Tensor) -> None:
        self._parameter = parameter
        self._work, self._mean, self._square = shares.unflatten(1, (len(parameter), -1))
        self.bases = {
            axis: torch.eye(side, device=shares.device)
            for axis, side in enumerate(self._work.shape)
            if side <= _LONGEST_SIDE
        }
        self.covariances = {axis: torch.zeros_like(basis) for axis, basis in self.bases.items()}
        self._inverses = {axis: basis.T for axis, basis in self.bases.items()}  # views

    def take_gradient(self, step: int) -> None:
        gradient = _gradient(self._parameter).float().reshape_as(self._work)
        if step % _OBSERVE_EVERY == 0:
            self._observe(gradient)
        if step % _TURN_EVERY == 0:
            self._turn()
        self._work.copy_(_rotated(gradient, self.bases))

    def descend(self, kept: float, size: float) -> None:
        step = _rotated(self._work, self._inverses).reshape_as(self._parameter)
        self._parameter.mul_(kept).sub_(step, alpha=size)

    def _observe(self, gradient: Tensor) -> None:
        memory = _SQUARE_MEMORY**_OBSERVE_EVERY
        for axis, covariance in self.covariances.items():
            rows = gradient if axis else gradient.T
            covariance.addmm_(rows.T, rows, beta=memory, alpha=1 - memory)

    def _turn(self) -> None:
        """One step of orthogonal iteration towards the eigenvectors, with the moments in tow."""
        mean = _rotated(self._mean, self._inverses)
        for axis, basis in self.bases.items():
            covariance = self.covariances[axis]
            # Scaled, and with a ridge: a direction that has had no gradient then stays as it is.
            image = covariance / covariance.trace().clamp(min=1e-30) @ basis + 1e-7 * basis
            order = (basis * image).sum(0).argsort(descending=True, stable=True)
            basis.copy_(torch.linalg.qr(image[:, order]).Q)
            self._square.copy_(self._square.index_select(axis, order))
        self._mean.copy_(_rotated(mean, self.bases))


def _rotated(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        matrix = matrix @ basis if axis else basis.T @ matrix
    return matrix


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad
