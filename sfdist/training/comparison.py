"""Whether a data set can have come from an environment, by what a little random play shows."""

import itertools
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from sfdist.data.observations import ObservationLayout
from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.fitting import flattening_hint
from sfdist.data.sets.survey import REWARDS
from sfdist.data.spaces import bounds
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.episodes import random_episodes
from sfdist.envs.factory import EnvFactory

_STARTS, _PLAYED_STEPS, _LONGEST, _SECONDS = 20, 4000, 100, 5
_MOST_ENTRIES = 1024  # a larger array is a picture, and is compared as a whole
_COMPARED_ENTRIES = 64  # of an observation, when steps are matched


class Mismatch(NamedTuple):
    text: str
    is_certain: bool = False


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value of each entry in a data set. A checkpoint keeps it."""

    episodes: int
    ranges: dict[str, list[list[float]]]  # by the names of the observation's parts, and `REWARDS`

    @classmethod
    def of(cls, data: Dataset) -> Self:
        ranges = {
            name: _per_entry(each.low, each.high).tolist() for name, each in data.ranges.items()
        }
        return cls(len(data.lengths), ranges)

    def mismatches(self, factory: EnvFactory, env: EnvSpec, rewards_too: bool) -> list[Mismatch]:
        """By first steps alone, as random play soon leaves what a good policy would see."""
        with closing(random_episodes(factory, 1, _SECONDS)) as episodes:
            if not (firsts := list(itertools.islice(episodes, _STARTS))):
                return []
        starts, layout, found = Transitions.concatenate(firsts), env.observations, []
        for field, name, leaf in zip(layout.fields, layout.names, layout.leaves, strict=True):
            what = f"the observation{name}"
            found += self._beyond(name, what, starts.obs[field], factory.id)
            found += self._undeclared(name, what, leaf, factory.id)
        # One entry that lies apart may be that of a warm-up, which the data leaves out.
        is_certain = sum(each.is_certain for each in found) > 1
        found = [Mismatch(each.text + _order_of_keys(factory), is_certain) for each in found[:1]]
        if rewards_too and len(self.ranges.get(REWARDS, [[]])[0]) == env.num_cumulants:
            beyond = self._beyond(REWARDS, "the reward", starts.cumulants, factory.id)
            found += [Mismatch(each.text) for each in beyond[:1]]
        return found

    def _beyond(self, name: str, what: str, values: np.ndarray, env_id: str) -> list[Mismatch]:
        low, high = np.array(self.ranges[name])
        least, most = np.array([_per_entry(each, each) for each in values]).swapaxes(0, 1)
        # Few episodes show little of where one may start.
        margin = (high - low) * max(0.1, 10 / self.episodes) + 1e-3 * np.abs([low, high]).max(0)
        is_outside = (least < low - margin) | (most > high + margin)
        is_known = (high > low) | (self.episodes >= _STARTS)
        least, most = least.min(0), most.max(0)
        gap, widths = np.maximum(least - high, low - most), np.array([high - low, most - least])
        is_apart = (widths > 0).all(0) & (gap > 2 * widths.max(0))
        entries = np.flatnonzero((is_outside.mean(0) > 1 / 2) & is_known)
        return [
            Mismatch(
                f"entry {i} of {what} is {low[i]:.3g} to {high[i]:.3g} in the data, but "
                f"{least[i]:.3g} to {most[i]:.3g} as episodes of {env_id} begin",
                bool(is_apart[i]),
            )
            for i in sorted(entries, key=lambda i: not is_apart[i])
        ]

    def _undeclared(self, name: str, what: str, leaf: Any, env_id: str) -> list[Mismatch]:
        """Environments leave their bounds, but not by more than the whole range."""
        (low, high), (least, most) = np.array(self.ranges[name]), _per_entry(*bounds(leaf))
        is_far = (low < least - (most - least)) | (high > most + (most - least))
        return [
            Mismatch(
                f"entry {i} of {what} is {low[i]:.3g} to {high[i]:.3g} in the data, but "
                f"{env_id} declares {least[i]:.3g} to {most[i]:.3g}"
            )
            for i in np.flatnonzero(is_far & (most > least))[:1]
        ]


def pays_otherwise(sample: Transitions, factory: EnvFactory, layout: ObservationLayout) -> bool:
    """Whether steps of the environment are paid unlike the stored steps that are most like them.

    The yardstick is how much stored steps differ from their own nearest.
    """
    played: list[Transitions] = []
    with closing(random_episodes(factory, _LONGEST, _SECONDS)) as episodes:
        for episode in episodes:
            played.append(episode)
            if sum(map(len, played)) >= _PLAYED_STEPS or len(played) * 4 >= _PLAYED_STEPS:
                break
    if not played or len(sample) < 2:
        return False
    fresh = Transitions.concatenate(played)
    stored_places, fresh_places = (_places(each, layout) for each in (sample, fresh))
    scale = np.where((spread := stored_places.std(0)) > 0, spread, 1)
    tree = KDTree(stored_places / scale)
    distances, twins = tree.query(stored_places / scale, k=2)
    other = np.where(twins[:, 0] == np.arange(len(sample)), twins[:, 1], twins[:, 0])
    reach, nearest = tree.query(fresh_places / scale)
    is_comparable = reach <= np.quantile(distances[:, 1], 0.75)
    usual = np.abs(sample.cumulants - sample.cumulants[other])
    errors = np.abs(fresh.cumulants - sample.cumulants[nearest])[is_comparable]
    sizes = np.vstack([sample.cumulants, fresh.cumulants]).astype(float)
    least = 0.1 * sizes.std(0) + 1e-4 * np.abs(sizes).max(0)
    large = np.maximum(np.quantile(usual, 0.9, axis=0), least)
    expected = (usual > large).mean(0) * len(errors)
    return bool(((errors > large).sum(0) > 5 + 4 * expected).any())


def _places(steps: Transitions, layout: ObservationLayout) -> np.ndarray:
    """[steps, entries]"""
    parts = [steps.action.reshape(len(steps), -1)]
    for records in steps.obs, steps.next_obs:
        flat = np.hstack([records[field].reshape(len(steps), -1) for field in layout.fields])
        parts.append(flat[:, :: -(-flat.shape[1] // _COMPARED_ENTRIES)])
    return np.hstack(parts).astype(float)


def _per_entry(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """[2, entries]"""
    if low.size > _MOST_ENTRIES:
        low, high = low.min(), high.max()
    return np.array([np.ravel(low), np.ravel(high)], float)


def _order_of_keys(factory: EnvFactory) -> str:
    wrappers = [each.id for each in factory.config.wrappers]
    if not (wrappers and wrappers[-1].endswith("FlattenObservation")):
        return ""
    inner = EnvFactory(factory.config.model_copy(update={"wrappers": factory.config.wrappers[:-1]}))
    with closing(inner.make()) as env:
        return f". {flattening_hint(env.layout)}" * (len(env.layout.leaves) > 1)
