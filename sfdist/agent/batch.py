"""Transitions as tensors on the learner's device."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sfdist.transitions import Transitions


@dataclass(frozen=True)
class Batch:
    obs: list[Tensor]
    action: Tensor
    cumulants: Tensor
    next_obs: list[Tensor]
    terminated: Tensor

    @classmethod
    def of(cls, rows: Transitions, device: torch.device | str) -> Self:
        leaves = rows.obs.dtype.names or ()
        return cls(
            obs=[on_device(rows.obs[name], device) for name in leaves],
            action=on_device(rows.action, device),
            cumulants=on_device(rows.cumulants, device),
            next_obs=[on_device(rows.next_obs[name], device) for name in leaves],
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


def on_device(array: np.ndarray, device: torch.device | str) -> Tensor:
    """A copy, as Ray's arrays are read-only. From pinned memory, a GPU takes it without a wait."""
    tensor = torch.from_numpy(array.copy())
    if torch.device(device).type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)
