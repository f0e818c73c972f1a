"""The GPI policy as one function of plain tensors, which can be exported."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.data.actions import BoxActions, EnumeratedActions, FactoredActions
from sfdist.data.masks import find_mask
from sfdist.data.observations import MASK
from sfdist.data.spaces import bounds, is_integer
from sfdist.data.tensors import Observations
from sfdist.nets.encoders import Encoder
from sfdist.nets.encoders.vectors import ChangesEncoder
from sfdist.nets.memory import Carry
from sfdist.nets.standardiser import Standardiser

_OBS = "obs"


class PolicyGraph(nn.Module):
    """Takes the tensors of `examples` in that order, and gives those of `output_names`."""

    def __init__(self, model: Model, w: np.ndarray | None = None) -> None:
        """With a `w`, that is no input."""
        super().__init__()
        self.w = None if w is None else torch.tensor(unit(w), dtype=torch.float32)[None]
        self._step, self._env = model.step, model.spec.env
        self._dim, self._blank = model.features.dim, model.blank(1)
        self._leaf_names = [_OBS + suffix for suffix in self._env.observations.suffixes]
        self.model = model.requires_grad_(False)
        self._is_wide = [_needs_64_bits(model, index) for index in range(len(self._leaf_names))]
        for index in (index for index, is_wide in enumerate(self._is_wide) if not is_wide):
            for standardiser, _ in _standardisers(model, index):
                standardiser.expect_float32()
        self.input_names = list(self.examples(1))
        self.output_names = ["action"] + ["next_memory"] * bool(self._blank)

    def examples(self, count: int) -> dict[str, Tensor]:
        """Inputs by name, the same every time."""
        layout = self._env.observations
        records = layout.examples(count)
        for field, leaf in zip(layout.fields, layout.leaves, strict=True):
            if isinstance(leaf, spaces.Box):  # real observations have zeros, and samples have none
                records[field][1::2] = np.clip(0, leaf.low, leaf.high)
        if layout.mask_size:
            records[MASK] = np.random.default_rng(1).random(records[MASK].shape) < 0.9
        return self.inputs(records)

    def inputs(self, records: np.ndarray) -> dict[str, Tensor]:
        """For the first steps of episodes that begin with these, under random tasks."""
        layout, count, rng = self._env.observations, len(records), np.random.default_rng(0)
        dtypes = map(_input_dtype, layout.leaves, self._is_wide)
        columns = zip(self._leaf_names, layout.fields, dtypes, strict=True)
        found = {name: records[field].astype(dtype) for name, field, dtype in columns}
        if self.w is None:
            found["w"] = rng.normal(size=(count, self._dim)).astype(np.float32)
        if (self._env.action_mask or "").startswith("info:"):
            found["mask"] = records[MASK].copy()
        if self._blank:
            size = sum(part.numel() for part in self._blank.values())
            found["memory"] = np.zeros(
                (count, size), np.float64 if any(self._is_wide) else np.float32
            )
        return {name: torch.tensor(array) for name, array in found.items()}

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        given = dict(zip(self.input_names, inputs, strict=True))
        leaves = [given[name] for name in self._leaf_names]
        mask = given["mask"] if "mask" in given else self._own_mask(leaves)
        pairs = zip(leaves, self._env.observations.leaves, strict=True)
        obs = [leaf.to(_working_dtype(_torch_dtype(space))) for leaf, space in pairs]
        carry = self._unpacked(given["memory"]) if self._blank else {}
        choice, carry = self._step(obs, self.directions(given), carry, None, mask)
        action = self._to_env(choice.action)
        if not self._blank:
            return action
        parts = [_rows(carry[name]).to(given["memory"].dtype) for name in self._blank]
        return action, torch.cat(parts, dim=1)

    def directions(self, inputs: dict[str, Tensor]) -> Tensor:
        """The unit w of each row."""
        if self.w is None:
            return _unit(inputs["w"])
        return self.w.repeat(inputs[self._leaf_names[0]].shape[0], 1)

    def _unpacked(self, memory: Tensor) -> Carry:
        parts = memory.split([blank.numel() for blank in self._blank.values()], dim=1)
        return {
            name: part.reshape(-1, *blank.shape[1:]).to(_working_dtype(blank.dtype))
            for (name, blank), part in zip(self._blank.items(), parts, strict=True)
        }

    def _own_mask(self, leaves: Observations) -> Tensor | None:
        """As `Actions.masks_from_env`, for a mask that is a part of the observation."""
        if not (source := self._env.action_mask):
            return None
        found, actions = (
            find_mask(source, self._env.observations.join(leaves), {}),
            self._env.actions,
        )
        parts = found if isinstance(found, tuple) else (found,)
        flags = torch.cat([_rows(part) for part in parts], dim=1) == 1
        if isinstance(actions, EnumeratedActions) and (parts[1:] or flags.shape[1] != actions.size):
            return flags[:, torch.tensor(actions.flags_of_choices)].all(2)
        return flags

    def _to_env(self, action: Tensor) -> Tensor:
        """As `Actions.to_env`."""
        actions = self._env.actions
        if isinstance(actions, BoxActions):
            low, high = (torch.tensor(end.ravel()) for end in bounds(actions.space))
            values = ((high + low) / 2 + (high - low) / 2 * action).maximum(low).minimum(high)
            values = values if np.dtype(actions.space.dtype).kind == "f" else values.round()
        elif isinstance(actions, FactoredActions):
            first = actions.to_env(actions.zeros(1)).reshape(1, -1)
            values = action + torch.tensor(first - actions.zeros(1))
        else:
            values = torch.tensor(actions.to_env(np.arange(actions.size)))[action]
        shape = actions.space.shape or ()
        return values.reshape(-1, *shape).to(_torch_dtype(actions.space))


def _standardisers(model: Model, index: int) -> Iterator[tuple[Standardiser, int]]:
    """Those of one leaf in every encoder, each with the number of frames that it is given."""
    for encoder in (each for each in model.modules() if isinstance(each, Encoder)):
        part, leaf = encoder[index], encoder.layout.leaves[index]
        if isinstance(standardiser := getattr(part, "standardise", None), Standardiser):
            yield standardiser, leaf.shape[0] if isinstance(part, ChangesEncoder) else 1


def _needs_64_bits(model: Model, index: int) -> bool:
    """Whether the agent has seen this leaf vary in digits that float32 lacks."""
    leaf = model.spec.env.observations.leaves[index]
    if not isinstance(leaf, spaces.Box) or np.can_cast(np.dtype(leaf.dtype), np.float32):
        return False
    return any(each.is_blurred_by_float32(frames) for each, frames in _standardisers(model, index))


def _input_dtype(leaf: spaces.Space[Any], is_wide: bool) -> Any:
    if not isinstance(leaf, spaces.Box) or (is_wide and is_integer(leaf)):
        return np.int64
    if is_wide:
        return np.float64
    return np.uint8 if leaf.dtype == np.uint8 and len(leaf.shape) > 1 else np.float32


def _torch_dtype(space: spaces.Space[Any]) -> torch.dtype:
    return getattr(torch, np.dtype(space.dtype).name)


def _working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The space's own, or a wider one where ONNX has too few operations on it."""
    if dtype.is_floating_point:
        return torch.promote_types(dtype, torch.float32)
    return dtype if dtype == torch.uint8 else torch.int32 if dtype.itemsize < 4 else torch.int64


def _unit(w: Tensor) -> Tensor:
    w = w.double()
    return (w / w.square().sum(1, keepdim=True).sqrt().clamp(min=1e-37)).float()


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, math.prod(tensor.shape[1:]))
