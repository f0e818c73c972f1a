"""What a run saves beside its agent, so that it can go on or be evaluated again."""

import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.saved import AGENT_FILES, unpack_agent, write_agent
from sfdist.base.errors import InputError, NotFinite
from sfdist.base.paths import Location
from sfdist.base.state import State, from_bytes, to_bytes
from sfdist.data.tally import Tally
from sfdist.data.transitions import Transitions, Weights
from sfdist.learning.learner import Learner
from sfdist.learning.optimisers import Soap
from sfdist.storage import checkpoint, run_folder
from sfdist.training.hyperparameters import Changes
from sfdist.training.inputs import INPUTS, Inputs
from sfdist.training.saved_replay import with_all_rows

LEARNER, COLLECTOR = "learner.npz", "collector.npz"
_LABELLED = "labelled_steps.npz"  # the steps from which `sfdist evaluate` infers each w
PROGRESS, HYPERPARAMETERS = "progress.json", "hyperparameters.json"
# So that a run from before these hyperparameters goes on as it began.
_BEFORE_THEY_WERE_SAVED: Changes = {"psi": {"softness": 0}, "collector": {"idle_repeats": 30}}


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
    version: int  # of the format
    spec: ModelSpec
    weights: Weights
    progress: Progress
    shards: int
    warmup_updates: int
    hyperparameters: Changes
    inputs: Inputs

    @classmethod
    def latest(cls, run_dir: Location) -> Self | None:
        if checkpoint.newest_folder(run_dir) is None:
            return None
        names = [*AGENT_FILES, PROGRESS, HYPERPARAMETERS, INPUTS]
        found = checkpoint.load_latest(run_dir, names, check_all=True)
        if PROGRESS not in found.files:
            raise InputError(
                f"run_dir: {found.folder} holds no replay or optimiser, so the run cannot go on. "
                "Its agent still loads; choose another folder to train in"
            )
        spec, snapshot = unpack_agent(found)
        counts = json.loads(found.files[PROGRESS])
        shards, warmup = counts.pop("shards"), counts.pop("warmup_updates")
        counts["tally"] = counts.get("tally") and Tally.from_json(counts["tally"])
        hyper = json.loads(found.files.get(HYPERPARAMETERS, "{}"))
        for part, values in _BEFORE_THEY_WERE_SAVED.items():
            hyper[part] = dict(values) | hyper.get(part, {})
        folder, version, progress = found.folder, found.format_version, Progress(**counts)
        parts = folder, version, spec, snapshot.weights, progress, shards, warmup, hyper
        return cls(*parts, Inputs.read(found.files))

    def has(self, name: str) -> bool:
        return name in self.folder.own.list()

    def part(self, name: str) -> State:
        return from_bytes(self.folder.read(name))

    def shard(self, index: int) -> State:
        return with_all_rows(self.part(shard_part(index)), self.folder.read)

    def restore(self, learner: Learner) -> None:
        state = self.part(LEARNER)
        learner.model.load_weights(self.weights)
        learner.load_state_dict(_upgraded(state, learner) if self.version == 2 else state)

    def require_fit(self, model: Model) -> None:
        try:
            model.load_weights(self.weights)
        except RuntimeError as error:
            raise InputError(
                f"network.psi, network.encoder or features.kind: the code has changed since "
                f"the run: {error}"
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
    return write_part(draft, LEARNER, learner.state_dict())


def save_labelled(run_dir: Location, rows: Transitions) -> None:
    np.savez_compressed(file := io.BytesIO(), **rows.columns())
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


def _upgraded(state: State, learner: Learner) -> State:
    """Format 2 has psi's state at the top, and each optimiser's by the position of the weight.

    The saved target network lists psi's weights in that order. phi's are in the order that its
    class makes them, to which the fixtures hold the built-in kinds.
    """
    weights, saved = dict(learner.model.psi.named_parameters()), state["optimiser"]
    names = [name for name in state["target"] if name in weights]
    if ("tensors" in saved) != isinstance(learner.objectives["psi"].optimiser, Soap):
        raise InputError("learner.optimiser: the run was trained with the other one")
    if "tensors" not in saved:
        by_name = {names[int(place)]: moments for place, moments in saved.items()}
    else:  # SOAP's moments are flat, and its bases are numbered among the matrices
        by_name, start, matrices = {}, 0, 0
        for name in (n for n in names if weights[n].requires_grad and weights[n].numel()):
            stop, tensors = start + weights[name].numel(), saved["tensors"]
            by_name[name] = {key: tensors[key][start:stop] for key in ("mean", "square")}
            by_name[name]["step"], start = np.array(saved["steps"]), stop
            if weights[name].ndim > 1:
                for key in (key for key in tensors if f" {matrices} " in key):
                    by_name[name][key.replace(f" {matrices} ", " ")] = tensors[key]
                matrices += 1
    if features := state["features"]:
        names = [name for name, _ in learner.model.features.named_parameters()]
        features["optimiser"] = {names[int(k)]: v for k, v in features["optimiser"].items()}
    return state | {"psi": state | {"optimiser": by_name}}
