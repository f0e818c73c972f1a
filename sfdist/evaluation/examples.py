"""A task known only by a user's file of rewarded steps."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.steps import checked_column, checked_steps
from sfdist.data.transitions import EnvSpec, Transitions


@dataclass(frozen=True)
class Examples:
    label: str
    rows: Transitions
    rewards: np.ndarray


def read_examples(path: Path, env: EnvSpec, is_learned: bool) -> Examples:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            rows = _steps(arrays, env) if is_learned else _cumulants(arrays, env)
            rewards = checked_column(_array(arrays, "reward"), "reward", len(rows))
    except OSError as error:
        raise InputError(f"evaluation.transitions: {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"evaluation.transitions: {path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(
            f"evaluation.transitions: {path}: cannot be read as arrays of numbers saved by "
            f"numpy.savez: {error}"
        ) from None
    return Examples(str(path), rows, rewards)


def _steps(arrays: Mapping[str, np.ndarray], env: EnvSpec) -> Transitions:
    def observations(name: str) -> list[Any]:
        leaves = [_array(arrays, name + suffix) for suffix in env.observations.suffixes]
        if len({len(leaf) for leaf in leaves}) > 1:
            raise InputError(f"the arrays of {name} differ in length")
        return [env.observations.join(row) for row in zip(*leaves, strict=True)]

    return checked_steps(
        env, observations("obs"), _array(arrays, "action"), observations("next_obs")
    )


def _cumulants(arrays: Mapping[str, np.ndarray], env: EnvSpec) -> Transitions:
    """Given features are the cumulants, so nothing else of a step is needed."""
    cumulants = _array(arrays, "cumulants").astype(np.float64)
    if cumulants.shape[1:] != (env.num_cumulants,) or not np.isfinite(cumulants).all():
        raise InputError(f"cumulants must be finite numbers of shape [steps, {env.num_cumulants}]")
    blank = np.zeros(len(cumulants), np.int64)
    return Transitions.of_steps(blank, blank, blank, cumulants)


def _array(arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    if name not in arrays:
        raise InputError(f"has no array {name}, only {', '.join(arrays) or 'none'}")
    if not (array := arrays[name]).ndim:
        raise InputError(f"{name} must have one row for each step")
    if array.dtype.names:
        raise InputError(f"{name} holds records, as a run's own labelled steps do, not numbers")
    return array
