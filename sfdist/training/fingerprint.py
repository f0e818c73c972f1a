"""A few episodes by which a run that goes on can tell that its environment has changed."""

import itertools
from contextlib import closing

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.transitions import Transitions
from sfdist.envs.episodes import random_episodes
from sfdist.envs.factory import EnvFactory

# For each episode and each of its steps, one number for what it shows and one for what it pays.
Fingerprint = list[list[list[float]]]

_EPISODES, _LONGEST, _SECONDS = 8, 100, 2
_ROUNDING, _ABRUPT = 1e-9, 1e-3  # of a number's size


def fingerprint_and_change(
    factory: EnvFactory, earlier: Fingerprint | None
) -> tuple[Fingerprint, list[str]]:
    """The one to save, which is empty if episodes do not repeat, and a warning of any change."""
    change = change_from(earlier or [], factory)
    if earlier is not None and not change:
        return earlier, []
    text = f"{factory.id} has changed since the run last started, as {change}"
    if change and not factory.config.may_change:
        raise InputError(
            f"env.id: {text}. Its results would mix the two. Restore it or choose another run_dir, "
            "or set env.may_change=true"
        )
    first = _played(factory)
    return [] if change_from(first, factory) else first, [text] * bool(change)


def change_from(earlier: Fingerprint, factory: EnvFactory) -> str | None:
    """What the environment now does otherwise.

    Another CPU may round differently, and chaos blow that up. So only a difference counts that
    comes all at once.
    """
    now = _played(factory) if earlier else []
    for seed, pair in enumerate(zip(earlier, now, strict=False)):
        length = min(map(len, pair))  # either may have run out of time
        before, after = (np.array(each[:length]) for each in pair)
        gaps = np.abs(after - before) / (np.abs([before, after]).max((0, 1)) + 1e-300)
        for step in np.flatnonzero((gaps > _ROUNDING).any(1))[:1]:
            if (gaps[step] > _ABRUPT).any():
                what = "pays" if gaps[step, 1] > _ABRUPT else "shows or ends"
                return f"step {step + 1} after reset(seed={seed}) {what} differently"
    return None


def _played(factory: EnvFactory) -> Fingerprint:
    with closing(random_episodes(factory, _LONGEST, _SECONDS)) as episodes:
        return [_numbers(each).tolist() for each in itertools.islice(episodes, _EPISODES)]


def _numbers(steps: Transitions) -> np.ndarray:
    leaves = [steps.next_obs[name] for name in steps.next_obs.dtype.names or ()]
    shown = sum(map(_weighted_sum, [*leaves, steps.terminated]))
    return np.column_stack([shown, _weighted_sum(steps.cumulants)])


def _weighted_sum(values: np.ndarray) -> np.ndarray:
    """Entries cannot change places unseen, and a large one does not hide the others."""
    rows = np.arcsinh(values.reshape(len(values), -1).astype(float))
    return rows @ np.linspace(1, 2, rows.shape[1])
