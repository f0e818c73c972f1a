"""Between numpy arrays, which belong to no device, and tensors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from sfdist.data.observations import MASK, masks_of
from sfdist.data.transitions import Weights

Observations = list[Tensor]  # one tensor [batch, ...] for each array in an observation


def as_tensor(array: np.ndarray) -> Tensor:
    """A copy, as Ray's arrays are read-only."""
    return torch.from_numpy(array.copy())


def to_tensors(records: np.ndarray) -> Observations:
    """A batch of observation records as one tensor for each leaf."""
    return [as_tensor(records[name]) for name in records.dtype.names or () if name != MASK]


def mask_tensor(records: np.ndarray) -> Tensor | None:
    masks = masks_of(records)
    return None if masks is None else as_tensor(masks)


def field_of(rows: Tensor, dtype: np.dtype, name: str) -> Tensor:
    """One field of numpy records that are held as bytes [rows, dtype.itemsize]."""
    assert dtype.fields is not None
    kind, start = dtype.fields[name][:2]
    part = rows[:, start : start + kind.itemsize]
    if kind.names:  # records again
        return part
    aligned = part.clone(memory_format=torch.contiguous_format)
    return aligned.view(-1).view(getattr(torch, kind.base.name)).view(len(rows), *kind.shape)


def as_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    """Copies. The host waits for a GPU once, and not once for each tensor."""
    moved = {name: value.to("cpu", non_blocking=True) for name, value in tensors.items()}
    if any(value.is_cuda for value in tensors.values()):
        torch.cuda.synchronize()
    return {name: value.numpy().copy() for name, value in moved.items()}


def as_tensors(arrays: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(value) for name, value in arrays.items()}
