"""What a run takes from the one that `start_from` names. It only ever reads that folder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from sfdist.agent import upgrade
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.saved import Snapshot, read_agent
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.base.state import State
from sfdist.config.inheritance import changed_env_key, source_config
from sfdist.config.schema import Config
from sfdist.data.sets.dataset import Dataset
from sfdist.data.transitions import Weights
from sfdist.learning.learner import Learner
from sfdist.storage import checkpoint
from sfdist.training.fingerprint import change_from
from sfdist.training.inputs import Inputs
from sfdist.training.probe import World
from sfdist.training.saved_run import LEARNER, PROGRESS, SavedRun

_OF_THE_NETWORKS = "network", "features", "method", "waves", "landmarks", "plans", "support_modes"
_REMEMBERED = "counts.", "landmarks."  # parts of a model that are made of steps
_OPTIONAL = *_REMEMBERED, "support.", "explorer."


@dataclass(frozen=True)
class Origin:
    folder: Location
    config: Config
    spec: ModelSpec
    snapshot: Snapshot
    saved: SavedRun | None  # None if only its agent is there
    difference: str | None = None  # why its steps are of no use to the new run

    @classmethod
    def read(cls, folder: Location) -> Self:
        config = source_config(folder)
        try:
            is_whole = PROGRESS in checkpoint.load_latest(folder, [PROGRESS]).files
            saved = SavedRun.latest(folder) if is_whole else None
            if saved is None:
                return cls(folder, config, *read_agent(folder), saved=None)
        except InputError as error:
            raise InputError(f"start_from: {error}") from None
        return cls(folder, config, saved.spec, Snapshot(saved.weights, saved.progress.clock), saved)

    def compared(self, config: Config, data: Dataset | None, world: World | None) -> Self:
        return replace(self, difference=self._difference(config, data, world))

    def __str__(self) -> str:
        text = f"Starting from the agent of step {self.snapshot.env_steps:,} in {self.folder}"
        if self.config.data.path:
            return f"{text}."
        if self.difference or not self.saved:
            return f"{text}. Its replay is not used, as {self.difference or 'it is gone'}."
        return f"{text}, and from its replay."

    def with_its_networks(self, spec: ModelSpec) -> ModelSpec:
        return replace(spec, **{name: getattr(self.spec, name) for name in _OF_THE_NETWORKS})

    def weights_for(self, model: Model) -> Weights:
        """A part that only the new model has, such as an explorer, begins afresh."""
        own, stale = model.weights(), _REMEMBERED if self.difference else ()
        try:
            theirs = model.inherited(self.snapshot.to_model(self.spec))
            weights = {k: v for k, v in own.items() if k.startswith(_OPTIONAL)}
            for name, value in theirs.items():
                if not name.startswith(_OPTIONAL) or (name in own and not name.startswith(stale)):
                    weights[name] = value
            model.load_weights(weights)
        except RuntimeError as error:
            raise InputError(
                f"start_from: the agent in {self.folder} does not fit these method.kwargs, or its "
                f"code has changed: {error}"
            ) from None
        return weights

    def shards(self) -> Iterator[State]:
        if self.saved and not (self.difference or self.config.data.path):
            yield from map(self.saved.shard, range(self.saved.shards))

    def hand_over(self, learner: Learner) -> None:
        """The methods' own networks and statistics."""
        if self.saved:
            model, optimiser = self.snapshot.to_model(self.spec), self.config.learner.optimiser
            state = self.saved.part(LEARNER)
            learner.take_over(upgrade.learner_state(state, model, self.saved.weights, optimiser))

    def _difference(self, config: Config, data: Dataset | None, world: World | None) -> str | None:
        inputs, theirs = self.saved.inputs if self.saved else Inputs({}), self.config.env
        if data or self.config.data.path:
            is_same = data and data.digest == inputs.digests.get("data.path")
            return None if is_same else "the steps have another source"
        if key := changed_env_key(config, self.config):
            return f"{key} differs"
        if theirs.may_change or inputs.changed_at is not None:
            return "it had env.may_change=true, and so may hold steps of another environment"
        if inputs.fingerprint == []:
            return f"{theirs.id} does not repeat from a seed, so a change of it would go unseen"
        assert world is not None
        change = change_from(inputs.fingerprint or [], world.factory)
        return change and f"{theirs.id} has changed, where {change}"
