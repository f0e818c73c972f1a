"""AdamW and SOAP. Rates and counts are tensors, and state changes in place, as a graph needs."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from sfdist.base.state import State
from sfdist.data.tensors import as_arrays

OBSERVE_EVERY = 4  # updates
_MOMENTUM, _EPSILON = 0.9, 1e-8
_ADAM_MEMORY, _SOAP_MEMORY = 0.999, 0.99  # of the squares
_TURN_EVERY = 40  # steps
_LONGEST_SIDE = 512  # a basis costs the cube of its side


class Optimiser(ABC):
    state: dict[str, dict[str, Tensor]]  # by each weight's name, so the order of layers is free
    has_statistics = False  # beyond the moments

    @abstractmethod
    def step(self, rate: Tensor, observes: bool) -> None:
        """Moves the weights by their `grad`. If it `observes`, it updates its statistics too."""

    def maintain(self, steps: int) -> None:  # noqa: B027
        """Any work that a graph cannot hold, once it has taken so many more steps."""

    def state_dict(self) -> State:
        return {name: as_arrays(moments) for name, moments in self.state.items()}

    def load_state_dict(self, saved: State) -> None:
        for name in saved.keys() & self.state.keys():
            for key, tensor in self.state[name].items():
                tensor.copy_(torch.as_tensor(saved[name][key]))


class AdamW(Optimiser):
    def __init__(self, weights: dict[str, Tensor], weight_decay: float) -> None:
        self._weights, self._weight_decay = weights, weight_decay
        self.state = {
            name: {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for name, weight in weights.items()
        }

    @torch.no_grad()
    def step(self, rate: Tensor, observes: bool) -> None:
        grads = {name: w.grad for name, w in self._weights.items() if w.grad is not None}
        adamw(
            params=[self._weights[name] for name in grads],
            grads=list(grads.values()),
            exp_avgs=[self.state[name]["exp_avg"] for name in grads],
            exp_avg_sqs=[self.state[name]["exp_avg_sq"] for name in grads],
            max_exp_avg_sqs=[],
            state_steps=[self.state[name]["step"] for name in grads],
            fused=True,
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=_ADAM_MEMORY,
            lr=rate,
            weight_decay=self._weight_decay,
            eps=_EPSILON,
            maximize=False,
        )


class Soap(Optimiser):
    """Vyas et al. (2024): Adam, run in the eigenbasis of each weight matrix's gradients.

    Hidden units are strongly correlated, so plain Adam spends most steps on a few directions. The
    small differences between actions lie in the others. Each weight's moments are views of flat
    tensors, so that Adam's part is a few calls in all.
    """

    has_statistics = True

    def __init__(self, weights: dict[str, Tensor], weight_decay: float) -> None:
        self._weights, self._weight_decay = list(weights.values()), weight_decay
        sizes, device = [each.numel() for each in self._weights], self._weights[0].device
        flat = torch.zeros((3, sum(sizes)), device=device)
        self._flat = flat.unbind()
        self._steps, self._taken = torch.zeros((), dtype=torch.int64, device=device), 0
        self._memories = torch.tensor([_MOMENTUM, _SOAP_MEMORY], dtype=torch.float64, device=device)
        self.state, self._matrices, self._work = {}, list[_Matrix](), list[Tensor]()
        for (name, weight), shares in zip(weights.items(), flat.split(sizes, dim=1), strict=True):
            self._work.append(shares[0].view_as(weight))
            self.state[name] = {"step": self._steps, "mean": shares[1], "square": shares[2]}
            if weight.ndim > 1:
                self._matrices.append(matrix := _Matrix(weight, shares))
                for axis, basis in matrix.bases.items():
                    self.state[name][f"basis {axis}"] = basis
                    self.state[name][f"covariance {axis}"] = matrix.covariances[axis]
        self._vectors = [weight for weight in self._weights if weight.ndim < 2]
        self._vector_work = [work for work in self._work if work.ndim < 2]

    @torch.no_grad()
    def step(self, rate: Tensor, observes: bool) -> None:
        if self._vectors:
            torch._foreach_copy_(self._vector_work, list(map(_gradient, self._vectors)))
        for matrix in self._matrices:
            matrix.take_gradient(observes)

        work, mean, square = self._flat
        mean.lerp_(work, 1 - _MOMENTUM)
        square.lerp_(work.square_(), 1 - _SOAP_MEMORY)
        torch.sqrt(square, out=work)
        torch.div(mean, work.add_(_EPSILON), out=work)
        for matrix in self._matrices:
            matrix.rotate_back()

        mean_bias, square_bias = 1 - self._memories ** self._steps.add_(1)
        work.mul_(square_bias.sqrt().div_(mean_bias).mul_(rate))
        torch._foreach_mul_(self._weights, 1 - rate * self._weight_decay)
        torch._foreach_sub_(self._weights, self._work)

    def maintain(self, steps: int) -> None:
        is_due = (self._taken + steps) // _TURN_EVERY > self._taken // _TURN_EVERY
        self._taken += steps
        for matrix in self._matrices if is_due else ():
            matrix.turn()

    def load_state_dict(self, saved: State) -> None:
        super().load_state_dict(saved)
        self._taken = int(self._steps)


OPTIMISERS: dict[str, type[AdamW | Soap]] = {"adam": AdamW, "soap": Soap}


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
        transposed = {axis: basis.T for axis, basis in self.bases.items()}  # views
        self._into = transposed.get(0), self.bases.get(1)
        self._back = self.bases.get(0), transposed.get(1)

    def take_gradient(self, observes: bool) -> None:
        gradient = _gradient(self._parameter)
        if gradient.ndim > 2 or gradient.dtype != torch.float32:
            gradient = gradient.float().flatten(1)
        if observes:
            self._observe(gradient)
        _rotate(gradient, *self._into, out=self._work)

    def rotate_back(self) -> None:
        _rotate(self._work, *self._back, out=self._work)

    def turn(self) -> None:
        """One step of orthogonal iteration towards the eigenvectors, with the moments in tow."""
        _rotate(self._mean, *self._back, out=self._mean)
        for axis, basis in self.bases.items():
            covariance = self.covariances[axis]
            # Scaled, and with a ridge: a direction that has had no gradient then stays as it is.
            image = covariance / covariance.trace().clamp(min=1e-30) @ basis + 1e-7 * basis
            order = (basis * image).sum(0).argsort(descending=True, stable=True)
            basis.copy_(torch.linalg.qr(image[:, order]).Q)
            self._square.copy_(self._square.index_select(axis, order))
        _rotate(self._mean, *self._into, out=self._mean)

    def _observe(self, gradient: Tensor) -> None:
        memory = _SOAP_MEMORY**OBSERVE_EVERY
        for axis, covariance in self.covariances.items():
            rows = gradient if axis else gradient.T
            covariance.addmm_(rows.T, rows, beta=memory, alpha=1 - memory)


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None, out: Tensor) -> None:
    """out = left @ matrix @ right, where None stands for the identity. `out` may be `matrix`."""
    if left is not None:
        matrix = torch.mm(left, matrix)
    if right is None:
        out.copy_(matrix)
    else:
        torch.mm(matrix.clone() if matrix is out else matrix, right, out=out)


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad
