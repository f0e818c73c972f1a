"""Action masks as environments and users give them. Errors read on from the mask's name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.actions import Actions, BoxActions, JointActions


def find_mask(source: str, obs: Any, info: Any) -> Any:
    """`source` is info:KEY or obs:KEY."""
    place, _, key = source.partition(":")
    holder = obs if place == "obs" else info
    items = (
        holder
        if isinstance(holder, Mapping)
        else dict(enumerate(holder))
        if isinstance(holder, tuple)
        else {}
    )
    by_name = {str(name): value for name, value in items.items()}
    outer, _, inner = key.partition(".")
    if key not in by_name and outer in by_name and inner:
        return find_mask(f"{place}:{inner}", by_name[outer], by_name[outer])
    if key not in by_name:
        raise InputError(f"is missing, as the {place} has only the keys {sorted(by_name)!s:.200}")
    return by_name[key]


def checked_mask(actions: Actions, given: Any) -> np.ndarray:
    """-> [size]"""
    is_nested = isinstance(given, tuple | list) and all(map(np.iterable, given))
    is_split = (
        is_nested
        and isinstance(actions, JointActions)
        and list(map(np.size, given)) == actions.sizes
    )
    return checked_masks(actions, tuple([part] for part in given) if is_split else [given], 1)[0]


def checked_masks(actions: Actions, given: Any, rows: int) -> np.ndarray:
    """From flags [rows, ...], or a tuple of them with one for each dimension -> [rows, size]"""
    if isinstance(actions, BoxActions):
        raise InputError("cannot apply, as the actions are continuous")
    try:
        parts = [
            np.asarray(part, float) for part in (given if isinstance(given, tuple) else [given])
        ]
        flags = [(part == 1).reshape(rows, -1) for part in parts]
        if sum(map(np.count_nonzero, parts)) != sum(map(np.count_nonzero, flags)):
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(
            "must hold a 1 or True for each legal action, and else 0 or False"
        ) from None
    if len(parts) == 1 and len(shape := [side for side in parts[0].shape[1:] if side > 1]) > 1:
        _require_grid(actions, shape)
    return require_an_action(actions, actions.masks_from_env(flags))


def _require_grid(actions: Actions, shape: list[int]) -> None:
    """Any other array would be flattened too, but its flags would land on the wrong actions."""
    if isinstance(actions, JointActions):
        sizes = [size for size in actions.sizes if size > 1]
        if shape != sizes and not (len(set(sizes)) == 1 and shape == [len(sizes), sizes[0]]):
            raise InputError(
                f"has the shape {shape}, which fits neither the combinations of dimensions of "
                f"{actions.sizes!s:.80} values nor a row for each dimension"
            )
    elif shape[-1] == actions.size:
        raise InputError(f"has the shape {shape}. If frames are stacked, use network.memory=stack")


def require_an_action(actions: Actions, masks: np.ndarray) -> np.ndarray:
    if not actions.leave_a_choice(masks):
        raise InputError("allows no action")
    return masks
