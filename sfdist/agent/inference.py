"""The `w` of a task that is known only by a user's rewarded steps, and the checks on those."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sfdist.base.errors import InputError, user_code_failed
from sfdist.base.watchdog import clock
from sfdist.data.actions import DiscreteActions
from sfdist.data.observations import ObservationLayout
from sfdist.data.transitions import EnvSpec, Transitions

_RIDGE = 1e-5  # of each feature's summed square; given features have no noise to damp
_ROUNDING = 1e-6  # of float32, so a weaker direction of the features is none
_LITTLE_EXPLAINED = 0.25
_LEAST_ROWS_PER_FEATURE = 2
_MOST_STEPS = 0.8
_MOST_LEVERAGE = 2  # a labelled row has at most 1
Reward = Callable[[Any, Any, Any], Any]  # of an observation, an action and the next observation


@dataclass(frozen=True)
class TaskFit:
    w: np.ndarray
    explained: float  # the share of the reward's variance that w . phi accounts for; NaN if it is 0
    doubt: str | None  # why acting on w may not earn the reward


def fit_tasks(
    phi: np.ndarray, rewards: np.ndarray, is_learned: bool, has_tasks: bool = True
) -> list[TaskFit]:
    """argmin_w |phi w - r|^2 + ridge sum_k |phi_k|^2 w_k^2, with no intercept.

    phi: [rows, d], rewards: [rows, tasks]
    """
    # Each feature at size one, or the solver would take a small one for rounding.
    sizes = np.abs(phi).max(axis=0).astype(np.float64)
    phi = phi / np.where(sizes > 0, sizes, 1)
    penalty = np.diag(np.sqrt(_RIDGE * is_learned) * np.linalg.norm(phi, axis=0))
    targets = np.pad(rewards, ((0, len(penalty)), (0, 0)))
    weights = np.linalg.lstsq(np.vstack([phi, penalty]), targets, _ROUNDING)[0]
    # The fit's own freedom is discounted, or few rows would always look explained.
    strengths = np.linalg.svd(phi, compute_uv=False)
    rank = int((strengths > _ROUNDING * strengths[0]).sum())
    fits = []
    for w, reward in zip(weights.T, rewards.T, strict=True):
        explained = _explained(reward, phi @ w, spare_rows=max(len(phi) - rank, 1))
        doubt = _doubt(reward, explained, rank * is_learned, has_tasks)
        noise = np.linalg.norm(reward - phi @ w) / math.sqrt(max(len(phi) - rank, 1))
        is_open = rank < len(w) or noise > strengths[-1] * np.linalg.norm(w) / 2
        if is_open and not (is_learned or doubt):  # learned features may well repeat each other
            doubt = _why_undetermined(phi)
        fits.append(TaskFit(w / np.where(sizes > 0, sizes, np.inf), explained, doubt))
    return fits


def undetermined(phi: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The other rows whose fitted reward would be far less sure than one label is."""
    phi, others = phi.astype(np.float64), others.astype(np.float64)
    gram = phi.T @ phi
    inverse = np.linalg.pinv(gram + _RIDGE * np.diag(gram.diagonal()), hermitian=True)
    return others[((others @ inverse) * others).sum(1) > _MOST_LEVERAGE]


def _doubt(reward: np.ndarray, explained: float, learned_rank: int, has_tasks: bool) -> str | None:
    if np.isnan(explained):
        return "every reward is zero, so w is zero and names no task"
    if len(reward) < _LEAST_ROWS_PER_FEATURE * learned_rank:
        return f"{len(reward)} steps are too few for these features, however well they seem to fit"
    doubts = []
    if explained < _LITTLE_EXPLAINED:
        doubts += [
            f"the features explain only {explained:.0%} of the reward, "
            "so acting on w may not earn it"
        ]
    usual = np.median(reward)
    is_step_cost = np.mean(reward == usual) > _MOST_STEPS and abs(usual) > reward.std() / 2
    if is_step_cost and _varies(reward) and not has_tasks:
        doubts += [
            f"most steps pay {usual:.3g}, and psi's error on that may drown the rest. "
            "If episodes never terminate, subtract it from every reward"
        ]
    return "; ".join(doubts) or None


def _why_undetermined(phi: np.ndarray) -> str:
    """The direction in which the cumulants vary least is the one that the rewards say least of."""
    weakest = np.abs(np.linalg.eigh(phi.T @ phi)[1][:, 0])
    named = np.flatnonzero(weakest > weakest.max() / 10).tolist()
    cause = f"the cumulants {named!s:.80} keep almost the same proportions in them"
    if len(named) == 1:
        cause = f"cumulant {named[0]} is almost always zero in them"
    return f"the steps do not determine w, as {cause}. Other weights would fit them as well"


def _varies(reward: np.ndarray) -> bool:
    return bool(np.ptp(reward) > 1e-6 * np.abs(reward).max())


def _explained(reward: np.ndarray, fitted: np.ndarray, spare_rows: int) -> float:
    """A constant reward has no variance, so its square stands in. All zeros give NaN."""
    if not reward.any():
        return np.nan
    size = np.abs(reward).max()
    whole = np.var(reward / size) if _varies(reward) else 1.0
    return max(1 - float(np.square((reward - fitted) / size).sum() / spare_rows / whole), 0.0)


def rewards_by(function: Reward, name: str, env: EnvSpec, rows: Transitions) -> np.ndarray:
    """What a user's function pays for each step. `name` is for errors."""
    unpack, actions = env.observations.unpack, map(env.actions.one_to_env, rows.action)
    steps = zip(unpack(rows.obs), actions, unpack(rows.next_obs), strict=True)
    return np.array([_reward_by(function, name, step) for step in steps])


def _reward_by(function: Reward, name: str, step: tuple[Any, ...]) -> float:
    clock.begin(name, "step")
    try:
        given = function(*step)
    except Exception as error:
        raise user_code_failed(name, error) from None
    finally:
        clock.end()
    value = np.asarray(given)
    if value.size != 1 or value.dtype.kind not in "biuf" or not math.isfinite(value.item()):
        raise InputError(
            f"{name} must return one finite number, but gave {given!r:.100} for {step!r:.200}"
        )
    return float(value.item())


def checked_sequence(observations: Iterable[Any]) -> list[Any]:
    """Copies, since a generator may give the same array again and again."""
    if not np.iterable(observations):
        raise InputError(f"observations must be a sequence, one a step, not {observations!r:.80}")
    return list(map(deepcopy, observations) if isinstance(observations, Iterator) else observations)


def is_batch(layout: ObservationLayout, given: Any) -> bool:
    """Whether it is a row of observations, and not one."""
    try:
        shapes = [np.shape(leaf) for leaf in layout.split(given[0])]
    except (KeyError, IndexError, TypeError, ValueError):
        return isinstance(given, Iterator)
    return shapes == [leaf.shape for leaf in layout.leaves]


def checked_records(env: EnvSpec, observations: Iterable[Any]) -> np.ndarray:
    listed = checked_sequence(observations)
    try:
        records = env.observations.pack(listed)
    except InputError as error:
        raise InputError(f"{error}. If the run had env.wrappers, apply them here too") from None
    if not env.observations.all_finite(records):
        raise InputError("the observation holds a NaN or infinity")
    return records


def require_in_space(layout: ObservationLayout, records: np.ndarray, name: str) -> None:
    """An index beyond a Discrete space would be read as its nearest end."""
    if isinstance(layout.space, spaces.Discrete) and (stray := layout.first_stray(records)):
        raise InputError(f"{name}: {stray}")


def checked_steps(
    env: EnvSpec, obs: Iterable[Any], action: ArrayLike, next_obs: Iterable[Any]
) -> Transitions:
    before, after = checked_records(env, obs), checked_records(env, next_obs)
    require_in_space(env.observations, before, "obs")
    require_in_space(env.observations, after, "next_obs")
    actions = checked_actions(env, action, len(before))
    if len(after) != len(before):
        raise InputError(f"next_obs has {len(after)} rows, but obs has {len(before)}")
    cumulants = np.zeros((len(before), env.num_cumulants), np.float32)
    return Transitions.of_steps(before, actions, after, cumulants)


def checked_actions(env: EnvSpec, values: ArrayLike, rows: int) -> np.ndarray:
    """From actions as the environment takes them."""
    if isinstance(env.actions, DiscreteActions) or not rows:
        return env.actions.from_env(checked_column(values, "action", rows)[:, None])
    shape = env.actions.space.shape or ()
    try:
        entries = np.asarray(values, dtype=np.float64).reshape(rows, -1)
        if entries.shape[1] != math.prod(shape) or not np.isfinite(entries).all():
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(f"action must be finite numbers of shape {shape} for each step") from None
    return env.actions.from_env(entries)


def checked_column(values: ArrayLike, name: str, rows: int) -> np.ndarray:
    """One finite number a step, as [rows] or [rows, 1]."""
    if not rows:
        raise InputError("there are no steps to infer a task from")
    try:
        column = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {rows} finite numbers, one a step") from None
    if column.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} must be {rows} finite numbers, one a step, not of shape {list(column.shape)}"
        )
    for row in np.flatnonzero(~np.isfinite(column))[:1]:
        raise InputError(f"{name}[{row}] is NaN or infinite")
    return column.reshape(rows)
