"""Between numpy arrays, which belong to no device, and tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sfdist.data.transitions import Transitions, Weights

Observations = list[Tensor]  # one tensor [batch, ...] for each array in an observation


@dataclass(frozen=True)
class Batch:
    obs: Observations
    action: Tensor
    cumulants: Tensor
    next_obs: Observations
    terminated: Tensor

    @classmethod
    def of(cls, rows: Transitions, device: torch.device | str) -> Self:
        return cls(
            obs=to_tensors(rows.obs, device),
            action=on_device(rows.action, device),
            cumulants=on_device(rows.cumulants, device),
            next_obs=to_tensors(rows.next_obs, device),
            terminated=on_device(rows.terminated, device),
        )

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(
            obs=[leaf[rows] for leaf in self.obs],
            action=self.action[rows],
            cumulants=self.cumulants[rows],
            next_obs=[leaf[rows] for leaf in self.next_obs],
            terminated=self.terminated[rows],
        )


def to_tensors(records: np.ndarray, device: torch.device | str = "cpu") -> Observations:
    """A batch of observation records as one tensor for each leaf."""
    return [on_device(records[name], device) for name in records.dtype.names or ()]


def on_device(array: np.ndarray, device: torch.device | str) -> Tensor:
    """A copy, as Ray's arrays are read-only. From pinned memory, a GPU takes it without a wait."""
    tensor = torch.from_numpy(array.copy())
    if torch.device(device).type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def as_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: value.cpu().numpy().copy() for name, value in tensors.items()}


def as_tensors(arrays: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(value) for name, value in arrays.items()}
