"""The pass over a data set that checks each of its steps."""

from collections.abc import Iterator

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.actions import actions_of
from sfdist.data.observations import ObservationLayout
from sfdist.data.sets import implied
from sfdist.data.sets.ends.reading import Fate, closed
from sfdist.data.sets.fitting import as_type, fitted
from sfdist.data.sets.ranges import Range, UsualActions
from sfdist.data.sets.reader import Reader
from sfdist.data.sets.table import Rows
from sfdist.data.transitions import EnvSpec, Transitions

REWARDS = "rewards"
_SAMPLED_STEPS, _SAMPLED_BYTES = 8192, 2**21
# In ranges of the usual actions. More strays are real actions, unless they lie as far off as -999.
_MOST_STRAYS, _STRAY_GAP, _SENTINEL_GAP = 10, 10, 50


class Survey:
    """It finds the spaces too, if they are unknown."""

    def __init__(
        self, reader: Reader, fates: np.ndarray, spec: EnvSpec | None, reward_size: int
    ) -> None:
        self._reader, self.fates, self.notes = reader, fates, list[str]()
        self._count, self.ranges = int(np.count_nonzero(fates)), dict[str, Range]()
        if not self._count:
            raise InputError("holds no steps whose next observation is known")
        self.sample = self._check(spec, reward_size) if spec else None
        self.spec = spec or self._imply(reward_size)

    def _check(self, spec: EnvSpec, reward_size: int) -> Transitions:
        wanted = min(_SAMPLED_STEPS, _SAMPLED_BYTES / spec.observations.dtype.itemsize)
        rng, sample = np.random.default_rng(0), []
        for _, rows, fates in steps_in(self._reader, self.fates):
            steps = fitted(rows, fates, spec, reward_size == spec.num_cumulants)
            sample.append(steps[rng.random(len(steps)) * self._count < wanted])
            self._widen(rows, fates)
        return Transitions.concatenate(sample)

    def _imply(self, reward_size: int) -> EnvSpec:
        actions, usual = None, UsualActions(self._count)
        for _, rows, fates in steps_in(self._reader, self.fates):
            self._widen(rows, fates)
            actions = Range.of(rows.action, actions)
            usual.add(rows.action)
            if rows.reward:
                as_type(rows.reward, (reward_size,), np.float32)
        assert actions is not None
        is_index = actions.low.size == 1 and actions.low.dtype.kind == "i"
        actions = self._without_strays(actions, usual)
        if is_index and actions.low < 0:
            for _, rows, _ in steps_in(self._reader, self.fates):
                rows.action.refuse(rows.action.values() < 0, "is negative, which needs an env.id")
        leaves = {path: each for path, each in self.ranges.items() if path != REWARDS}
        layout = ObservationLayout(implied.observation_space(leaves, self._count))
        return EnvSpec(layout, actions_of(implied.action_space(actions)), max(reward_size, 1))

    def _without_strays(self, actions: Range, usual: UsualActions) -> Range:
        """Drops them, and returns the range of the other actions."""
        for gap in _STRAY_GAP, _SENTINEL_GAP:
            low, high = usual.limits(gap)
            if (low <= actions.low.ravel()).all() and (actions.high.ravel() <= high).all():
                return actions
            others, strays, first = self._strays(low, high)
            if len(strays) <= _MOST_STRAYS:
                self.fates[strays] = Fate.DROPPED
                self.fates = closed(self.fates)
                self.notes += [f"{first}. Such steps are left out, and there are {len(strays)}."]
                return others
        raise InputError(
            f"{first}. So do {len(strays) - 1:,} more. Mend them, or give an env.id whose bounds "
            "hold them"
        )

    def _strays(self, low: np.ndarray, high: np.ndarray) -> tuple[Range, np.ndarray, str]:
        """The range of the actions within these limits, the rows of the rest, and the first's."""
        others, strays, first = None, [], ""
        for places, rows, _ in steps_in(self._reader, self.fates):
            values = rows.action.values().reshape(len(rows), -1)
            strays.append(places[is_stray := np.any((values < low) | (values > high), axis=1)])
            if is_stray.any() and not first:
                first = rows.action.complaint(
                    int(is_stray.argmax()), "lies far from all the others"
                )
            others = others if is_stray.all() else Range.of(rows.action[~is_stray], others)
        assert others is not None
        return others, np.concatenate(strays), first

    def _widen(self, rows: Rows, fates: np.ndarray) -> None:
        lasts = rows[(fates == Fate.CUT) | (fates == Fate.TERMINATES)].next_obs
        for path, column in (*rows.obs.items(), *lasts.items(), (REWARDS, rows.reward)):
            if column:
                self.ranges[path] = Range.of(column, self.ranges.get(path))


def steps_in(reader: Reader, fates: np.ndarray) -> Iterator[tuple[np.ndarray, Rows, np.ndarray]]:
    """The rows that are steps, with their places and their fates."""
    for place, rows in reader.parts():
        if len(kept := np.flatnonzero(fates[place])):
            yield place.start + kept, rows[kept], fates[place][kept]
