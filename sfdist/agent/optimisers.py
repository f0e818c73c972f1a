"""Which optimiser trains psi."""

from collections.abc import Iterable

import torch
from torch import Tensor

from sfdist.agent.soap import Soap
from sfdist.agent.torch_state import as_arrays, as_tensors
from sfdist.base.state import State
from sfdist.config.schema import Config

_WEIGHT_DECAY = 0.05


class Adam:
    """Torch's fused AdamW, called directly: its wrapper takes longer than the arithmetic."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self._parameters, self._weight_decay = list(parameters), weight_decay
        self._steps = self._parameters[0].new_zeros(len(self._parameters))
        self._moments = [
            {"step": step, "exp_avg": torch.zeros_like(each), "exp_avg_sq": torch.zeros_like(each)}
            for each, step in zip(self._parameters, self._steps, strict=True)
        ]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Uses the gradients up."""
        self._steps += 1  # all at once, which is quicker than one by one
        used = []
        for each, moments in zip(self._parameters, self._moments, strict=True):
            if each.grad is None:
                moments["step"] -= 1
            else:
                used.append((each, each.grad, *moments.values()))
        parameters, gradients, steps, means, squares = zip(*used, strict=True)
        torch._fused_adamw_(
            *(parameters, gradients, means, squares, (), steps),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for each in parameters:
            each.grad = None

    def state_dict(self) -> State:
        return {str(number): as_arrays(moments) for number, moments in enumerate(self._moments)}

    def load_state_dict(self, state: State) -> None:
        for number, moments in state.items():
            for name, value in as_tensors(moments).items():
                self._moments[int(number)][name].copy_(value)


def build_optimiser(config: Config, parameters: Iterable[Tensor]) -> Adam | Soap:
    if config.learner.optimiser == "adam":
        return Adam(parameters, _WEIGHT_DECAY)
    return Soap(parameters, _WEIGHT_DECAY)
