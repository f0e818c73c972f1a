"""What a run saves beside its agent, so that it can go on or be evaluated again."""

import io
import json
import zipfile
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sfdist.agent import upgrade
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.saved import AGENT_FILES, STEPS, unpack_agent, write_agent
from sfdist.base.errors import InputError, NotFinite
from sfdist.base.paths import Location
from sfdist.base.state import State, from_bytes, to_bytes
from sfdist.data.tally import Tally
from sfdist.data.transitions import Transitions, Weights
from sfdist.learning.learner import Learner
from sfdist.storage import checkpoint, run_folder
from sfdist.training.inputs import INPUTS, Inputs
from sfdist.training.saved_replay import with_all_rows

LEARNER, COLLECTOR = "learner.npz", "collector.npz"
_LABELLED = "labelled_steps.npz"  # the steps from which `sfdist evaluate` infers each w
PROGRESS = "progress.json"


@dataclass(frozen=True)
class Progress:
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    tally: Tally | None = None

    @property
    def clock(self) -> int:
        """As `Pacer.clock`."""
        return self.env_steps or self.updates

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"tally": self.tally and self.tally.to_json()}


@dataclass(frozen=True)
class SavedRun:
    """Checked whole. Each part is read by the process that needs it."""

    folder: checkpoint.Folder
    spec: ModelSpec
    weights: Weights
    progress: Progress
    shards: int
    warmup_updates: int
    inputs: Inputs
    notice: str | None  # for a run that cannot go on as it was trained

    @classmethod
    def latest(cls, run_dir: Location, check_all: bool = True) -> Self | None:
        if checkpoint.newest_folder(run_dir) is None:
            return None
        names = [*AGENT_FILES, PROGRESS, INPUTS, upgrade.HYPERPARAMETERS]
        found = checkpoint.load_latest(run_dir, names, check_all)
        if PROGRESS not in found.files:
            raise InputError(
                f"run_dir: {found.folder} holds no replay or optimiser, so the run cannot go on. "
                "Its agent still loads; choose another folder to train in"
            )
        spec, snapshot = unpack_agent(found)
        counts = json.loads(found.files[PROGRESS])
        shards, warmup = counts.pop("shards"), counts.pop("warmup_updates")
        counts["tally"] = counts.get("tally") and Tally.from_json(counts["tally"])
        notice = None
        if "method" not in (description := json.loads(found.files[AGENT_FILES[0]])):
            hyperparameters = json.loads(found.files.get(upgrade.HYPERPARAMETERS, "{}"))
            spec = replace(spec, settings=upgrade.method_settings(spec.method, hyperparameters))
            notice = upgrade.notice(description, hyperparameters)
        progress, inputs = Progress(**counts), Inputs.read(found.files)
        return cls(found.folder, spec, snapshot.weights, progress, shards, warmup, inputs, notice)

    def has(self, name: str) -> bool:
        return name in self.folder.own.list()

    def part(self, name: str) -> State:
        return from_bytes(self.folder.read(name))

    def shard(self, index: int) -> State:
        return with_all_rows(upgrade.shard(self.part(shard_part(index))), self.folder.read)

    def newest_rows(self) -> np.ndarray:
        """Of the first shard, without reading all of it."""
        own = upgrade.shard(self.part(shard_part(0)))
        return (self.part(own["segments"][-1][0]) if own["segments"] else own)["rows"]

    def collector(self) -> State:
        return upgrade.collector(self.part(COLLECTOR))

    def restore(self, learner: Learner) -> None:
        optimiser = learner.method.config.learner.optimiser
        state = upgrade.learner_state(self.part(LEARNER), learner.model, self.weights, optimiser)
        learner.model.load_weights(self.weights)
        learner.load_state_dict(state)
        if self.has(STEPS):
            learner.recent.earlier = Transitions(**self.part(STEPS))

    def require_fit(self, model: Model) -> None:
        try:
            model.load_weights(self.weights)
        except RuntimeError as error:
            raise InputError(
                "method.kind, network.psi, network.encoder or features.kind: the code has changed "
                f"since the run: {error}"
            ) from None


def shard_part(index: int) -> str:
    return f"replay-{index}.npz"


def write_part(draft: checkpoint.Draft, name: str, state: State) -> checkpoint.Digests:
    return draft.write(name, to_bytes(state))


def write_learner(draft: checkpoint.Draft, learner: Learner, env_steps: int) -> checkpoint.Digests:
    snapshot = learner.snapshot(env_steps)
    if any(np.isnan(each).any() for each in snapshot.weights.values()):  # ahead of any loss
        raise NotFinite(f"a weight became NaN by update {learner.updates}, so it was not saved")
    write_agent(draft, learner.model.spec, snapshot)
    if len(steps := learner.recent.rows()):
        write_part(draft, STEPS, vars(steps))
    return write_part(draft, LEARNER, learner.state_dict())


def save_labelled(run_dir: Location, rows: Transitions) -> None:
    np.savez_compressed(file := io.BytesIO(), **vars(rows))
    run_folder.write_bytes(run_dir / _LABELLED, file.getvalue())


def read_labelled(run_dir: Location, count: int) -> Transitions | None:
    """Those of the run's final evaluation, if it has had one with at least so many."""
    if not (path := run_dir / _LABELLED).exists():
        return None
    try:
        with np.load(io.BytesIO(path.read_bytes())) as arrays:
            rows = Transitions(**arrays)
    except (zipfile.BadZipFile, ValueError, TypeError, EOFError) as error:
        raise InputError(f"{path}: is damaged ({error}); delete it to collect afresh") from None
    return rows[:count] if len(rows) >= count else None
