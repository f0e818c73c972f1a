"""A data set as a replay. It never changes, so it needs no links and takes little more room."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfdist.data.order import Order, draw_ranks
from sfdist.data.sampling import Windows
from sfdist.data.sets.dataset import Dataset
from sfdist.data.steps import Columns, Steps
from sfdist.data.tensors import field_of

_MOST_TASK_WEIGHTS = 2**20


class EpisodeOrder(Order):
    """The steps come first, in their order, and then each episode's last observation."""

    def __init__(self, lengths: np.ndarray, device: str) -> None:
        self._count = int(lengths.sum())
        self._last_steps = torch.from_numpy(lengths.cumsum() - 1).to(device)

    def __len__(self) -> int:
        return self._count

    def steps_at(self, ranks: Tensor) -> Tensor:
        return ranks

    def draw_steps(self, count: int) -> Tensor:
        return self._draw(self._count, count)

    def draw_last_steps(self, count: int) -> Tensor:
        return self._last_steps.index_select(0, self._draw(len(self._last_steps), count))

    def before(self, slot: Tensor) -> Tensor:
        earlier = (slot - 1).clamp(min=0)
        return earlier.where(self._episode(earlier) == self._episode(slot), slot)

    def after(self, slot: Tensor) -> Tensor:
        return self._or_last(slot, slot + 1)

    def ahead(self, slot: Tensor, steps: Tensor, most: int) -> Tensor:
        return self._or_last(slot, slot + steps)

    def _or_last(self, slot: Tensor, later: Tensor) -> Tensor:
        episode = self._episode(slot)
        return later.where(
            later <= self._last_steps.index_select(0, episode), self._count + episode
        )

    def _episode(self, slot: Tensor) -> Tensor:
        return torch.searchsorted(self._last_steps, slot.contiguous())

    def _draw(self, stop: int, count: int) -> Tensor:
        return draw_ranks(stop, count, self._last_steps.device).long()


def stored_bytes(data: Dataset) -> int:
    obs, episodes = data.spec.observations.dtype.itemsize, len(data.lengths)
    return data.steps * (obs + _step_dtype(data).itemsize) + episodes * (obs + 8)


def _step_dtype(data: Dataset) -> np.dtype:
    """Without the columns that would hold only zeros."""
    actions = data.spec.actions
    fields: list[Any] = [("action", actions.stored_dtype, actions.shape)]
    fields += [("terminated", bool)] * bool(data.terminations)
    return np.dtype(fields + [("cumulants", np.float32, (data.reward_size,))] * data.has_rewards)


def _release_freed_memory() -> None:
    """glibc would keep what the checks of the data have freed, which is much for narrow rows."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class StoredReplay(Steps):
    """A checkpoint leaves out its rows, as they can be read again."""

    def __init__(
        self,
        data: Dataset,
        windows: Windows,
        device: str = "cpu",
        draw_tasks: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        """Files do not say which tasks were played, so the steps take drawn ones in turn."""
        super().__init__(data.spec, EpisodeOrder(lengths := data.lengths, device), windows, device)
        self._dtype, dim = _step_dtype(data), data.spec.num_cumulants
        count = min(len(self), _MOST_TASK_WEIGHTS // dim)
        tasks = draw_tasks(count) if draw_tasks else np.zeros((1, dim))
        self._tasks = self._moved(tasks.astype(np.float32))
        _release_freed_memory()
        self._obs, self._steps = (
            torch.empty((rows, dtype.itemsize), dtype=torch.uint8, device=device)
            for rows, dtype in [
                (len(self) + len(lengths), data.spec.observations.dtype),
                (len(self), self._dtype),
            ]
        )
        self._fill(data)

    def _fill(self, data: Dataset) -> None:
        step, end = 0, len(self)
        for rows in data.transitions():
            steps, lasts = np.zeros(len(rows), self._dtype), rows.terminated | rows.truncated
            for name in self._dtype.names or ():
                steps[name] = getattr(rows, name)
            self._steps[step : step + len(rows)] = self._bytes(steps)
            self._obs[step : step + len(rows)] = self._bytes(rows.obs)
            self._obs[end : end + lasts.sum()] = self._bytes(rows.next_obs[lasts])
            step, end = step + len(rows), end + lasts.sum()

    def _steps_at(self, slot: Tensor) -> Columns:
        rows = self._steps.index_select(0, slot)
        found = {name: field_of(rows, self._dtype, name) for name in self._dtype.names or ()}
        task = self._tasks.index_select(0, slot % len(self._tasks))
        if "cumulants" not in found:
            found["cumulants"] = torch.zeros_like(task)
        if "terminated" not in found:
            found["terminated"] = torch.zeros_like(slot, dtype=torch.bool)
        return Columns(obs=self._observations_at(slot), task=task, **found)

    def _observations_at(self, slot: Tensor) -> Tensor:
        return self._obs.index_select(0, slot)
