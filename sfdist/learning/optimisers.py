"""Optimisers whose state is saved by each weight's name, so that the order of layers is free."""

from collections.abc import Iterable

import torch
from torch import Tensor

from sfdist.base.state import State
from sfdist.data.tensors import as_arrays, as_tensors
from sfdist.learning.soap import Soap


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
