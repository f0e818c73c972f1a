"""Between numpy arrays, which belong to no device, and tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sfdist.data.observations import MASK, masks_of
from sfdist.data.transitions import Transitions, Weights

Observations = list[Tensor]  # one tensor [batch, ...] for each array in an observation


@dataclass(frozen=True)
class Batch:
    """As `Transitions`."""

    obs: Observations
    action: Tensor
    cumulants: Tensor
    next_obs: Observations
    terminated: Tensor
    next_mask: Tensor | None = None
    earlier_obs: Observations | None = None
    follows: Tensor | None = None
    is_burn_in: Tensor | None = None

    @classmethod
    def of(cls, rows: Transitions, device: torch.device | str) -> Self:
        def moved(column: np.ndarray | None) -> Any:
            if column is None:
                return None
            return (to_tensors if column.dtype.names else on_device)(column, device)

        columns = vars(rows) | {"next_mask": masks_of(rows.next_obs)}
        return cls(*(moved(columns[field.name]) for field in fields(cls)))

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        index = rows if isinstance(rows, slice) else on_device(rows, self.action.device)

        def some(column: Any) -> Any:
            if isinstance(column, list):
                return [leaf[index] for leaf in column]
            return None if column is None else column[index]

        return type(self)(*map(some, vars(self).values()))


def to_tensors(records: np.ndarray, device: torch.device | str = "cpu") -> Observations:
    """A batch of observation records as one tensor for each leaf."""
    return [on_device(records[name], device) for name in records.dtype.names or () if name != MASK]


def mask_tensor(records: np.ndarray) -> Tensor | None:
    masks = masks_of(records)
    return None if masks is None else on_device(masks, "cpu")


def on_device(array: np.ndarray, device: torch.device | str) -> Tensor:
    """A copy, as Ray's arrays are read-only. From pinned memory, a GPU takes it without a wait."""
    tensor = torch.from_numpy(array.copy())
    if torch.device(device).type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def as_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    """Copies. The host waits for a GPU once, and not once for each tensor."""
    moved = {name: value.to("cpu", non_blocking=True) for name, value in tensors.items()}
    if any(value.is_cuda for value in tensors.values()):
        torch.cuda.synchronize()
    return {name: value.numpy().copy() for name, value in moved.items()}


def as_tensors(arrays: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(value) for name, value in arrays.items()}
