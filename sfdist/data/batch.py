"""Steps as tensors: all that a method learns from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from sfdist.data.observations import MASK
from sfdist.data.tensors import Observations, as_tensor, mask_tensor, to_tensors
from sfdist.data.transitions import EnvSpec, Transitions


@dataclass(frozen=True)
class Batch:
    """Replayed steps, one a row, as tensors on the learner's device.

    `batch[rows]` takes some of the rows. [Your own method](own-method.md#the-batch) lists the
    columns.
    """

    obs: Observations
    action: Tensor
    cumulants: Tensor
    next_obs: Observations
    terminated: Tensor
    task: Tensor  # the one that was played
    follows: Tensor  # whether the row is the step after the one above
    weight: Tensor  # in a loss; zero where the row is there only to fill a memory
    phi: Tensor  # the cumulants, until the learner puts any learned features in their place
    z: Tensor  # the task, until the method draws its own
    mask: Tensor | None = None
    next_mask: Tensor | None = None
    earlier_obs: Observations | None = None  # [rows, frames, ...] before `obs`, oldest first
    later_obs: Observations | None = None  # from further on in the same episode
    place: Tensor | None = None  # where the replay holds the row
    extra: dict[str, Tensor] = field(default_factory=dict)  # a method's own columns
    window: int = 1  # so many rows were drawn together
    # From a value for each of these rows to those of all learners' rows, with no gradient.
    pooled: Callable[[Tensor], Tensor] = Tensor.detach

    @classmethod
    def of(cls, rows: Transitions) -> Self:
        """Steps that have nothing to do with each other, on the CPU."""
        cumulants, task = as_tensor(rows.cumulants), as_tensor(rows.task)
        return cls(
            obs=to_tensors(rows.obs),
            action=as_tensor(rows.action),
            cumulants=cumulants,
            next_obs=to_tensors(rows.next_obs),
            terminated=as_tensor(rows.terminated),
            task=task,
            follows=torch.zeros(len(rows), dtype=torch.bool),
            weight=torch.ones(len(rows)),
            phi=cumulants,
            z=task,
            mask=mask_tensor(rows.obs),
            next_mask=mask_tensor(rows.next_obs),
        )

    @staticmethod
    def concatenate(parts: "Sequence[Batch]") -> "Batch":
        return parts[0].map(lambda *columns: torch.cat(columns), *parts[1:])

    def transitions(self, env: EnvSpec) -> Transitions:
        """On the host. A batch does not say where an episode timed out."""
        rows, layout = Transitions.empty(env, len(self)), env.observations
        for records, leaves, mask in (
            (rows.obs, self.obs, self.mask),
            (rows.next_obs, self.next_obs, self.next_mask),
        ):
            for name, leaf in zip(layout.fields, leaves, strict=True):
                records[name] = leaf.cpu().numpy()
            if mask is not None:
                records[MASK] = mask.cpu().numpy()
        for name in "action", "cumulants", "terminated", "task":
            getattr(rows, name)[:] = getattr(self, name).cpu().numpy()
        return rows

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: slice) -> Self:
        return self.map(lambda column: column[rows])

    def shuffled(self, rows: Tensor | slice) -> Self:
        """The rows of these indices, which are then no longer windows."""
        batch = self.map(lambda column: column[rows])
        return replace(batch, follows=torch.zeros_like(batch.follows), window=1)

    def adding(self, **columns: Tensor) -> Self:
        """With more of `extra`."""
        return replace(self, extra=self.extra | columns)

    def map(self, change: Callable[..., Any], *others: "Batch") -> Self:
        """With each tensor changed. `change` also gets the same tensor of any other batches."""

        def changed(first: Any, *rest: Any) -> Any:
            if isinstance(first, list):
                return list(map(change, first, *rest))
            if isinstance(first, dict):
                return {k: change(v, *(each[k] for each in rest)) for k, v in first.items()}
            return change(first, *rest) if hasattr(first, "shape") else first

        return type(self)(*map(changed, *(vars(each).values() for each in (self, *others))))
