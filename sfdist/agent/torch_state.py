"""The state of networks and optimisers as numpy arrays, which belong to no device."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sfdist.base.state import State
from sfdist.data.transitions import Weights


def as_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: value.cpu().numpy().copy() for name, value in tensors.items()}


def as_tensors(arrays: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(value) for name, value in arrays.items()}


def optimiser_state(optimiser: torch.optim.Optimizer) -> State:
    moments = optimiser.state_dict()["state"]
    return {str(parameter): as_arrays(values) for parameter, values in moments.items()}


def load_optimiser_state(optimiser: torch.optim.Optimizer, state: State) -> None:
    moments = {int(parameter): as_tensors(values) for parameter, values in state.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
