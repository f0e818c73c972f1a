"""The MDPs of the papers, and any other from a name or a file, with its size checked first."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike
from scipy import sparse

from sfdist.base import plugins
from sfdist.base.errors import InputError, suggestion, user_code_failed
from sfdist.tabular.abstraction import canonical, partition_matrix
from sfdist.tabular.mdp import FiniteMDP

MOST_STATES = 5000
MOST_ENTRIES = 10**8  # actions x states x states, which is 800 MB

_BUILT_IN_SIZES: dict[str, dict[str, int]] = {
    "column-world": {"rows": 30, "columns": 3},
    "random": {"states": 50, "blocks": 5, "actions": 4},
    "trip": {},
}
_REWARD_CHANCE = 0.1


def load_mdp(
    source: str | os.PathLike[str],
    gamma: float = 0.9,
    seed: int = 0,
    kwargs: Mapping[str, Any] | None = None,
) -> FiniteMDP:
    """A built-in MDP, an `.npz` file, or the `P` table of a Gymnasium toy-text environment."""
    name, kwargs = str(source), dict(kwargs or {})
    try:
        if name in _BUILT_IN_SIZES:
            return _built_in(name, gamma, seed, kwargs)
        if name.lower().endswith(".npz") or Path(name).is_file():
            _checked_sizes({}, kwargs)
            return _from_file(Path(name).expanduser(), gamma)
        return _from_table(name, gamma, kwargs)
    except InputError as error:
        raise InputError(f"mdp={name}: {error}") from None


def _check_size(actions: int, states: int) -> None:
    if states > MOST_STATES or actions * states**2 > MOST_ENTRIES:
        raise InputError(
            f"{states:,} states and {actions:,} actions are too many. The limits are "
            f"{MOST_STATES:,} states and {MOST_ENTRIES:,} for actions x states x states"
        )


def _checked_sizes(defaults: dict[str, int], kwargs: dict[str, Any]) -> dict[str, int]:
    for key, value in kwargs.items():
        if key not in defaults:
            raise InputError(f"takes no argument {key}; it takes {', '.join(defaults) or 'none'}")
        if type(value) not in (int, float) or not (value >= 1 and float(value).is_integer()):
            raise InputError(f"{key} must be a positive integer, not {value!r}")
    return defaults | {key: int(value) for key, value in kwargs.items()}


def _built_in(name: str, gamma: float, seed: int, kwargs: dict[str, Any]) -> FiniteMDP:
    sizes = _checked_sizes(_BUILT_IN_SIZES[name], kwargs)
    if name == "trip":
        return trip_mdp().with_gamma(gamma)
    if name == "column-world":
        _check_size(4, sizes["rows"] * sizes["columns"])
        return column_world(sizes["rows"], sizes["columns"], gamma)
    _check_size(sizes["actions"], sizes["states"])
    rng = np.random.default_rng(seed)
    labels = random_partition(sizes["states"], sizes["blocks"], rng)
    return random_block_mdp(labels, sizes["actions"], rng, gamma)


def _from_file(path: Path, gamma: float) -> FiniteMDP:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_headers(archive)
        with np.load(path, allow_pickle=False) as arrays:
            if "gamma" in arrays and not np.allclose(arrays["gamma"], gamma):
                raise InputError(f"holds gamma={arrays['gamma']}, but gamma is set to {gamma}")
            return FiniteMDP(arrays["transitions"], arrays["rewards"], gamma, arrays.get("start"))
    except OSError as error:
        raise InputError(str(error.strerror or error)) from None
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"cannot be read as arrays saved by numpy.savez: {error}") from None


def _check_headers(archive: zipfile.ZipFile) -> None:
    """The arrays' shapes are read without their data, which may be too large to hold."""
    found = [name.removesuffix(".npy") for name in archive.namelist()]
    for name in ("transitions", "rewards"):
        if name not in found:
            raise InputError(
                f"has no array {name}, only {found}; save it with "
                "numpy.savez(path, transitions=..., rewards=...)"
            )
    for name in (name for name in ("transitions", "rewards", "start") if name in found):
        with archive.open(f"{name}.npy") as file:
            is_old = npy.read_magic(file) == (1, 0)
            shape, _, _ = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
        if name == "transitions" and len(shape) == 3 and shape[1] == shape[2]:
            _check_size(shape[0], shape[1])
        if np.prod(shape, dtype=float) > MOST_ENTRIES:
            raise InputError(
                f"{name} has shape {shape}, over the limit of {MOST_ENTRIES:,} entries"
            )


def _from_table(env_id: str, gamma: float, kwargs: dict[str, Any]) -> FiniteMDP:
    env = _make(env_id, kwargs)
    if not hasattr(env, "P"):
        raise InputError("has no table P of transitions, as FrozenLake, Taxi and CliffWalking do")
    if getattr(env, "fickle_passenger", False):
        raise InputError("its table P leaves out fickle_passenger, so it is not this environment")
    states, actions = int(env.observation_space.n), int(env.action_space.n)
    _check_size(actions, states)
    start = getattr(env, "initial_state_distrib", None)
    return table_mdp(env.P, states, range(actions), gamma, start)


def table_mdp(
    table: Any,
    states: int,
    actions: range,
    gamma: float,
    start: ArrayLike | None,
    goal: int | None = None,
) -> FiniteMDP:
    """From table[state][action]: a list of (chance, next state, reward, terminated).

    Terminated transitions lead to one added state, the last, which is absorbing. With a `goal`, the
    reward is 1 for arriving there.
    """
    entries = [
        (number, state, chance, states if ends else to, pay if goal is None else to == goal)
        for number, action in enumerate(actions)
        for state in range(states)
        for chance, to, pay, ends in table[state][action]
    ]
    action, state, chance, following, reward = map(np.array, zip(*entries, strict=True))
    size = states + int((following == states).any())
    rewards = np.zeros((len(actions), size, *reward.shape[1:]))
    np.add.at(rewards, (action, state), (chance * reward.T).T)
    absorbing = sparse.diags_array(1.0 * (np.arange(size) == states))
    transitions = [
        sparse.csr_array((chance[i], (state[i], following[i])), (size, size)) + absorbing
        for i in (action == number for number in range(len(actions)))
    ]
    padded = None if start is None else np.append(start, 0)[:size]
    return FiniteMDP([sparse.csr_array(matrix) for matrix in transitions], rewards, gamma, padded)


def _make(env_id: str, kwargs: dict[str, Any]) -> Any:
    try:
        if env_id in gym.registry:
            kwargs = plugins.env_kwargs(gym.registry[env_id], kwargs)
        return gym.make(env_id, disable_env_checker=True, **kwargs).unwrapped
    except (gym.error.Error, ModuleNotFoundError) as error:
        hint = suggestion(env_id, [*_BUILT_IN_SIZES, *gym.registry]) or f" {error}"
        raise InputError(
            f"is not {', '.join(_BUILT_IN_SIZES)}, an .npz file or a Gymnasium id.{hint}"
        ) from None
    except Exception as error:
        if kwargs:
            cause = str(error).split(" was raised")[0]
            raise InputError(
                f"cannot be made with {kwargs}: {type(error).__name__}: {cause}"
            ) from None
        raise user_code_failed(f"Making {env_id}", error) from None


def column_world(rows: int = 30, columns: int = 3, gamma: float = 0.9) -> FiniteMDP:
    """Lehnert and Littman's Figure 1: a grid whose last column pays 1 for any action.

    State `row * columns + column`; the actions are up, left, right and down.
    """
    states = np.arange(rows * columns)
    row, column = np.divmod(states, columns)
    transitions = []
    for down, right in ((-1, 0), (0, -1), (0, 1), (1, 0)):
        following = (row + down).clip(0, rows - 1) * columns + (column + right).clip(0, columns - 1)
        entries = np.ones(len(states)), (states, following)
        transitions.append(sparse.csr_array(entries, shape=(len(states), len(states))))
    return FiniteMDP(transitions, np.tile(column == columns - 1, (4, 1)), gamma)


def random_partition(states: int, blocks: int, rng: np.random.Generator) -> np.ndarray:
    """Labels at random, with no block empty."""
    if not 1 <= blocks <= states:
        raise InputError(f"blocks must lie between 1 and the {states} states, not {blocks}")
    labels = np.append(np.arange(blocks), rng.integers(blocks, size=states - blocks))
    return canonical(rng.permutation(labels))


def random_block_mdp(
    labels: ArrayLike, actions: int, rng: np.random.Generator, gamma: float = 0.9
) -> FiniteMDP:
    """An MDP for which `labels` is a bisimulation, drawn as in Lehnert and Littman's footnote 3.

    Rows of block probabilities are uniform draws, normalised, and each block and action pays 1 with
    chance 0.1. Each state spreads a block's probability over that block's states in its own way, so
    equivalent states do not have equal rows.
    """
    phi = partition_matrix(labels)
    block, (states, blocks) = phi.argmax(1), phi.shape
    rewards = rng.random((actions, blocks)) < _REWARD_CHANCE
    between = rng.random((actions, blocks, blocks))
    between /= between.sum(axis=2, keepdims=True)
    transitions = rng.random((actions, states, states))
    for matrix, chances in zip(transitions, between, strict=True):
        matrix *= (chances[block] / (matrix @ phi))[:, block]
    return FiniteMDP(transitions, rewards[:, block], gamma)


def trip_mdp() -> FiniteMDP:
    """Borsa et al.'s choice between two near places and a costly trip to seven far ones.

    In state 0, action 1 ends with features (0, 1), action 2 travels to state 1 for (-0.05, -0.05),
    and the rest end with (1, 0). In state 1, action k ends with (cos, sin) of k * 15 degrees.
    """
    transitions, features = np.zeros((7, 3, 3)), np.zeros((7, 3, 2))
    transitions[:, :, 2] = 1
    transitions[2, 0] = 0, 1, 0
    features[:, 0] = 1, 0
    features[1:3, 0] = (0, 1), (-0.05, -0.05)
    angles = np.linspace(0, np.pi / 2, 7)
    features[:, 1] = np.column_stack([np.cos(angles), np.sin(angles)])
    return FiniteMDP(transitions, features, gamma=1, start=[1, 0, 0])
