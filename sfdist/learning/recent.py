"""The rows that a learner sampled last. They are saved with the agent, to infer tasks from."""

from sfdist.data.batch import Batch
from sfdist.data.replay import bytes_per_row
from sfdist.data.transitions import EnvSpec, Transitions

_MOST_BYTES = 2**24  # and as much again for the next observations


class RecentSteps:
    def __init__(self, env: EnvSpec, wanted: int) -> None:
        self._env, self._count = env, max(min(wanted, _MOST_BYTES // bytes_per_row(env)), 1)
        self._batches: list[Batch] = []  # they stay on the device until they are saved
        self.earlier = Transitions.empty(env, 0)  # of the run that this one goes on from
        self._is_fixed = False

    def keep(self, steps: Transitions) -> None:
        """These, whatever is sampled."""
        self.earlier, self._count, self._is_fixed = steps, len(steps), True

    def add(self, batch: Batch) -> None:
        if self._is_fixed:
            return
        self._batches.append(batch[-self._count :])
        while sum(map(len, self._batches[1:])) >= self._count:
            del self._batches[0]

    def rows(self) -> Transitions:
        parts = (batch.transitions(self._env) for batch in self._batches)
        return Transitions.concatenate([self.earlier, *parts])[-self._count :]
