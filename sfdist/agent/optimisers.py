"""Which optimiser trains psi."""

from collections.abc import Iterable

import torch
from torch import Tensor

from sfdist.agent.soap import Soap
from sfdist.agent.torch_state import load_optimiser_state, optimiser_state
from sfdist.config.schema import Config
from sfdist.state import State

_WEIGHT_DECAY = 0.05


class Adam:
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self._optimiser = torch.optim.AdamW(parameters, weight_decay=weight_decay, fused=True)

    def step(self, learning_rate: float) -> None:
        """Uses the gradients up."""
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()
        self._optimiser.zero_grad()

    def state_dict(self) -> State:
        return optimiser_state(self._optimiser)

    def load_state_dict(self, state: State) -> None:
        load_optimiser_state(self._optimiser, state)


def build_optimiser(config: Config, parameters: Iterable[Tensor]) -> Adam | Soap:
    if config.learner.optimiser == "adam":
        return Adam(parameters, _WEIGHT_DECAY)
    return Soap(parameters, _WEIGHT_DECAY)
