"""Steps that are held on a device, and the batches that are drawn from them."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sfdist.data.batch import Batch
from sfdist.data.feed import Sampler
from sfdist.data.observations import MASK
from sfdist.data.order import Order
from sfdist.data.sampling import Windows
from sfdist.data.tensors import Observations, field_of
from sfdist.data.transitions import EnvSpec, Transitions


class Columns(NamedTuple):
    obs: Tensor  # the records' bytes, so that one gather takes leaves of any types
    action: Tensor
    cumulants: Tensor
    terminated: Tensor
    task: Tensor


class Steps(Sampler):
    """Every step is as likely as any other. It draws from torch's generator."""

    def __init__(self, spec: EnvSpec, order: Order, windows: Windows, device: str) -> None:
        self.device, self._spec, self._order, self._windows = device, spec, order, windows

    def __len__(self) -> int:
        return len(self._order)

    @abstractmethod
    def _steps_at(self, slot: Tensor) -> Columns: ...

    @abstractmethod
    def _observations_at(self, slot: Tensor) -> Tensor: ...

    def sample(self, rows: int) -> Batch:
        order, windows = self._order, self._windows
        slot, follows, weight = windows.draw(order, rows)
        obs, action, cumulants, terminated, task = self._steps_at(slot)
        next_obs = self._observations_at(order.after(slot))
        earlier_obs = later_obs = None
        if windows.frames > 1:
            frames = self._observations_at(windows.earlier(order, slot).flatten())
            earlier_obs = [leaf.unflatten(0, (rows, -1)) for leaf in self._leaves(frames)]
        if horizon := windows.goal_horizon:
            later_obs = self._leaves(self._observations_at(windows.later(order, slot, horizon)))
        return Batch(
            obs=self._leaves(obs),
            action=action if action.is_floating_point() else action.long(),
            cumulants=cumulants,
            next_obs=self._leaves(next_obs),
            terminated=terminated,
            task=task,
            follows=follows,
            weight=weight,
            phi=cumulants,
            z=task,
            mask=self._mask(obs),
            next_mask=self._mask(next_obs),
            earlier_obs=earlier_obs,
            later_obs=later_obs,
            place=slot,
            window=windows.length,
        )

    def peek(self, count: int, rng: np.random.Generator) -> Transitions:
        """Steps to be labelled. They are drawn by another generator than the learner's."""
        slot = self._order.steps_at(self._moved(rng.integers(len(self), size=count)))
        found = *self._steps_at(slot), self._observations_at(self._order.after(slot))
        obs, action, cumulants, terminated, task, next_obs = (
            each.contiguous().cpu().numpy() for each in found
        )
        obs, next_obs = (x.reshape(-1).view(self._spec.observations.dtype) for x in (obs, next_obs))
        action, truncated = action.astype(self._spec.actions.dtype), np.zeros_like(terminated)
        return Transitions(obs, action, cumulants, next_obs, terminated, truncated, task)

    def _leaves(self, obs: Tensor) -> Observations:
        layout = self._spec.observations
        return [field_of(obs, layout.dtype, name) for name in layout.fields]

    def _mask(self, obs: Tensor) -> Tensor | None:
        layout = self._spec.observations
        return field_of(obs, layout.dtype, MASK) if layout.mask_size else None

    def _bytes(self, records: np.ndarray) -> Tensor:
        return self._moved(records.view(np.uint8).reshape(len(records), records.dtype.itemsize))

    def _moved(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
