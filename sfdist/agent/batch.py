"""Transitions as tensors on the learner's device."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sfdist.agent.networks import on_device, to_tensors
from sfdist.data.transitions import Transitions


@dataclass(frozen=True)
class Batch:
    obs: list[Tensor]
    action: Tensor
    cumulants: Tensor
    next_obs: list[Tensor]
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
