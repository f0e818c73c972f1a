"""AdamW and SOAP. State is saved by each weight's name, so the order of layers is free."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfdist.base.state import State
from sfdist.data.tensors import as_arrays, as_tensors
from sfdist.learning.replicas import Replicas, flattened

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
        self._weights = [p for p in self.param_groups[0]["params"] if p.requires_grad and p.numel()]
        sizes = [each.numel() for each in self._weights]
        self._flat = self._weights[0].new_zeros((3, sum(sizes)))
        self._steps = torch.zeros((), dtype=torch.int64)
        self._matrices, self._work = dict[int, _Matrix](), list[Tensor]()
        for place, shares in enumerate(self._flat.split(sizes, dim=1)):
            weight = self._weights[place]
            self._work.append(shares[0].view_as(weight))
            self.state[weight] = {"step": self._steps, "mean": shares[1], "square": shares[2]}
            if weight.ndim > 1:
                self._matrices[place] = matrix = _Matrix(weight, shares)
                for axis, basis in matrix.bases.items():
                    self.state[weight][f"basis {axis}"] = basis
                    self.state[weight][f"covariance {axis}"] = matrix.covariances[axis]
        self._vectors = [weight for weight in self._weights if weight.ndim < 2]
        self._vector_work = [work for work in self._work if work.ndim < 2]
        self.divide_among(Replicas())

    def divide_among(self, replicas: Replicas) -> None:
        """Each learner works out the steps of some of the weights, and all take every step."""
        sizes = np.array([each.numel() for each in self._weights])
        self._replicas = replicas
        self._owners = (sizes.cumsum() - sizes / 2) * replicas.count // sizes.sum()
        self._lengths = self._summed_by_owner(sizes)
        self._own = tuple(self._flat.split(self._lengths, dim=1)[replicas.rank])
        is_own = self._owners == replicas.rank
        self._own_matrices = [each for place, each in self._matrices.items() if is_own[place]]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        steps, (group,) = int(self._steps.add_(1)), self.param_groups
        if self._vectors:
            torch._foreach_copy_(self._vector_work, list(map(_gradient, self._vectors)))
        for matrix in self._own_matrices:
            matrix.take_gradient(steps)

        work, mean, square = self._own
        mean.lerp_(work, 1 - _MOMENTUM)
        square.lerp_(work.square_(), 1 - _SQUARE_MEMORY)
        torch.sqrt(square, out=work)
        torch.div(mean, work.add_(_EPSILON), out=work)
        for matrix in self._own_matrices:
            matrix.rotate_back()
        self._replicas.complete(self._flat[0], self._lengths)

        unbiased = math.sqrt(1 - _SQUARE_MEMORY**steps) / (1 - _MOMENTUM**steps)
        kept, size = 1 - group["lr"] * group["weight_decay"], group["lr"] * unbiased
        torch._foreach_mul_(self._weights, work.new_full((), kept))
        torch._foreach_add_(self._weights, self._work, alpha=-size)

    step.hooked = True  # type: ignore[attr-defined]  # torch's hooks cost a tenth of a small step

    def align(self) -> None:
        """Gives every learner the others' moments and bases, so that any one can save them all."""
        if self._replicas.count == 1:
            return
        held = [[t for name, t in self.state[w].items() if name != "step"] for w in self._weights]
        sizes = np.array([sum(tensor.numel() for tensor in each) for each in held])
        with flattened([tensor for each in held for tensor in each]) as flat:
            self._replicas.complete(flat, self._summed_by_owner(sizes))

    def _summed_by_owner(self, sizes: np.ndarray) -> list[int]:
        return [int(sizes[self._owners == rank].sum()) for rank in range(self._replicas.count)]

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

    def rotate_back(self) -> None:
        self._work.copy_(_rotated(self._work, self._inverses))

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
