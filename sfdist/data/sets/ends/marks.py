"""The arrays that say where episodes end, each as a flag on an episode's last row."""

import math
import re
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.table import Place, Table, checked_array


class Role(Enum):
    TERMINAL = auto()  # by its name, it marks terminations
    DONE = auto()  # it marks terminations, and in some programs time-outs too
    TIMEOUT = auto()
    END = auto()  # it marks every end, of either kind
    UNKNOWN = auto()  # its values could mark episodes, but its name does not say so


@dataclass(frozen=True)
class Mark:
    name: str
    role: Role
    rows: np.ndarray  # [rows] of flags


_EPISODE = "(episodes?|ep|trajs?|trajectory|trajectories|rollout)"
_PART = (
    "ids?|idxs?|index|indices|num|numbers?|steps?|ends?|terminals?|dones?|starts?|lens?|lengths?"
)
_ROLES = {
    Role.TERMINAL: r"(is_)?terminals?|(is_)?terminateds?|terminations?|absorbing",
    Role.DONE: r"(is_)?dones?|not_?(dones?|terminals?)|masks|discounts?",
    Role.TIMEOUT: r"(is_)?(time_?outs?|timed_out|trunc(ations?|ateds?)?)|timelimit\.truncated",
    Role.END: rf"{_EPISODE}(_?({_PART}))?|eps_id|(is_)?(first|last)s?|dones_float|valids",
}
_ZERO_AT_AN_END = r"not_?.*|masks|discounts?|valids"
_NO_MARKS = "observations", "next_observations", "actions", "rewards", "metadata"


def named_marks(table: Table) -> set[str]:
    """From headers alone, the arrays whose names say that they mark ends."""
    return {name for name in table.arrays if _role(table, name) not in (None, Role.UNKNOWN)}


def marks_in(table: Table, chosen: str | None) -> dict[str, Mark]:
    """`chosen` is the array that the user says marks every end."""
    found = {}
    if chosen:
        checked_array(table.arrays, chosen)
    for name in table.arrays:
        role = _role(table, name)
        if name == chosen and role in (None, Role.UNKNOWN):
            role = Role.END
        if role is None or (chosen not in (None, name) and role in (Role.END, Role.UNKNOWN)):
            continue
        if role not in (Role.END, Role.UNKNOWN):
            found[name] = Mark(name, role, _flags(table, name))
        elif (rows := _ends(table, name, is_sure=role is Role.END)) is not None:
            found[name] = Mark(name, role, rows)
        elif role is Role.END and "len" not in _word(name):  # each row may have its episode's
            raise InputError(
                f"{name} would be passed over, as it holds no flags, numbers, starts, ends or "
                "lengths of episodes. Set data.ends to the array that marks every end"
            )
    return found


def flags_in(name: str, values: np.ndarray, place: Place) -> np.ndarray:
    if values.size != len(values):
        raise InputError(f"{name} must have one flag a row, not {values.shape[1:]}")
    for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
        raise InputError(f"{name}, {place(row)}, is neither 0 nor 1: {values[row]}")
    return values.reshape(-1) != 0


def _role(table: Table, name: str) -> Role | None:
    array, word = table.arrays[name], _word(name)
    if array.shape[:1] == (1,) and len(table) > 1 and not re.search("end|start|len", word):
        return None  # a setting, such as the discount
    if re.split("[/.]", name)[0] in _NO_MARKS or not array.shape:
        return None
    role = next((role for role, names in _ROLES.items() if re.fullmatch(names, word)), Role.UNKNOWN)
    is_column = math.prod(array.shape[1:]) == 1 and array.dtype.kind in "biuf"
    may_be_other = role is Role.UNKNOWN or word == "masks"  # of actions, say
    return None if may_be_other and not is_column else role


def _word(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _flags(table: Table, name: str) -> np.ndarray:
    values, word = checked_array(table.arrays, name, len(table))[:], _word(name)
    flags = flags_in(name, values != 0 if word.startswith("discount") else values, table.place)
    return ~flags if re.fullmatch(_ZERO_AT_AN_END, word) else flags


def _ends(table: Table, name: str, is_sure: bool) -> np.ndarray | None:
    """By what the array holds. None if it cannot be about episodes."""
    values, word = checked_array(table.arrays, name)[:], _word(name)
    if not 0 < values.size == len(values):
        return None
    values = values.reshape(-1)
    if values.dtype.kind == "f" and not (np.isfinite(values).all() and not (values % 1).any()):
        return None
    if len(values) != len(table) or ("len" in word and values.sum() == len(table)):
        ends = _from_list(values.astype(np.int64), word, len(table))
        # An unknown list that stays in the first rows is of something else, such as seeds.
        return ends if is_sure or (ends is not None and ends[len(table) // 2 :].any()) else None
    if "len" in word:
        return None
    is_binary = values.min() >= 0 and values.max() <= 1
    is_sorted = bool((values[1:] >= values[:-1]).all())
    if word.endswith(("step", "steps")) and is_sure:
        return np.append(values[1:] != values[:-1] + 1, True)
    if is_binary and re.search("start|first|begin|new", word):
        return np.append(values[1:] != 0, True)
    if is_binary and re.search("end|last|term|done|valid", word):
        return _flags(table, name)
    if is_binary and (values.dtype == bool or not is_sorted):
        is_starts = values[0] and not values[-1]
        flags = np.append(values[1:] != 0, True) if is_starts else values != 0
        return flags if is_sure or flags.mean() <= 1 / 2 else None
    return _from_numbers(values, is_sorted, is_sure)


def _from_numbers(values: np.ndarray, is_sorted: bool, is_sure: bool) -> np.ndarray | None:
    """Each row has its episode's number, or its own within the episode."""
    counts_on = values[1:] == values[:-1] + 1
    if not is_sorted and (counts_on | (values[1:] == values.min())).all():
        return np.append(~counts_on, True) if is_sure or counts_on.mean() >= 1 / 2 else None
    ends = np.append(values[1:] != values[:-1], True)
    never_returns = len(np.unique(values[ends])) == ends.sum()
    return ends if is_sure or (never_returns and ends.mean() <= 1 / 2) else None


def _from_list(values: np.ndarray, word: str, count: int) -> np.ndarray | None:
    """An entry for each episode: its length, its first row, its last row or the one after that."""
    is_ascending = (np.diff(values) > 0).all() and values[0] >= 0 and values[-1] <= count
    is_lengths = values.min() > 0 and values.sum() == count
    if is_lengths and not re.search("start|end", word):
        stops = values.cumsum()
    elif is_ascending and values[-1] == count - 1 and "start" not in word:
        stops = values + 1
    elif is_ascending and (values[0] == 0 or values[-1] == count):
        stops = values[values > 0]
    else:
        return None
    (ends := np.zeros(count, bool))[stops - 1] = True
    return ends
