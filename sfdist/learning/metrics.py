"""What a block of updates logs, and how one that met a NaN ends the run."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

from sfdist.base.errors import InputError, NotFinite
from sfdist.config.schema import Config
from sfdist.data.batch import Batch

Value = TypeVar("Value")
Label = tuple[int, str, str | None]  # a value's update, its step, and its name unless it is a loss
_RANK_THRESHOLD = 0.01  # of the largest singular value
_LARGEST = 1e15


def named(metrics: Mapping[str, Value]) -> dict[str, Value]:
    """A name with no section is the learner's."""
    return {name if "/" in name else f"learner/{name}": value for name, value in metrics.items()}


def checked_loss(step: str, given: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss and what to log, which for a bare loss is itself."""
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)
    loss, logged = given if is_pair else (given, {f"{step}_loss": given})
    for name, value in (("loss", loss), *logged.items()):
        if not isinstance(value, Tensor) or value.ndim:
            found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value)
            raise InputError(
                f"method.kind: the loss of the step {step} must give a tensor with no axes, or "
                f"that and a dict of such tensors, but {name} has {found}"
            )
    return loss, named(logged)


def of_block(
    updates: range, labels: list[Label], values: list[float], batch: Batch, config: Config
) -> dict[str, float]:
    """The mean of each metric."""
    if config.features.is_learned and not batch.phi.isfinite().all():
        raise NotFinite(f"phi became NaN or infinite after update {updates.start}. {_cause(batch)}")
    series = defaultdict(list)
    for (update, step, name), value in zip(labels, values, strict=True):
        if math.isfinite(value) and name:
            series[name].append(value)
        elif not math.isfinite(value) and not name:
            when = f"at update {update + 1}"
            raise NotFinite(f"The loss of {step} became NaN or infinite {when}. {_cause(batch)}")
    means = {name: fmean(each) for name, each in series.items()}
    return means | (spread(batch.phi) if config.features.is_learned else {})


def spread(phi: Tensor) -> dict[str, float]:
    """Metrics in which a collapse shows. phi: [rows, d]"""
    squares = torch.linalg.eigvalsh((phi.T @ phi).double().cpu())
    return {
        "features/rank": float((squares > _RANK_THRESHOLD**2 * squares.max()).sum()),
        "features/scale": float((squares.sum() / phi.numel()).clamp(min=0).sqrt()),
    }


def _cause(batch: Batch) -> str:
    """What in these steps can overflow, if anything. The adapter has refused NaN and infinity."""
    if (size := float(batch.cumulants.abs().max())) > _LARGEST:
        return f"A cumulant of {size:.3g} is beyond the limit of 1e15, so scale it down"
    size = max(float(leaf.double().abs().max()) for leaf in (*batch.obs, *batch.next_obs))
    if size > _LARGEST:
        return (
            f"An observation holds {size:.3g}. The built-in encoders take up to 1e150, but your "
            "own code gets it as float32, so scale it down"
        )
    return (
        "The steps were of ordinary size, so look at learner.learning_rate, at "
        "features.learning_rate if they are learned, and at any network or loss of your own"
    )
