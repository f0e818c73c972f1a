"""A checkpoint as the whole state of a run."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.saved import AGENT_FILES, unpack_agent
from sfdist.base.errors import InputError
from sfdist.base.state import State, read_state, write_state
from sfdist.data.transitions import Weights
from sfdist.storage import checkpoint

LEARNER, COLLECTOR = "learner.npz", "collector.npz"
_PROGRESS = "progress.json"


@dataclass(frozen=True)
class Progress:
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0


@dataclass(frozen=True)
class SavedRun:
    """Checked whole. Each part is read by the process that needs it."""

    folder: Path
    spec: ModelSpec
    weights: Weights
    progress: Progress
    shards: int
    warmup_updates: int

    @classmethod
    def latest(cls, run_dir: Path) -> Self | None:
        if checkpoint.newest_folder(run_dir) is None:
            return None
        found = checkpoint.load_latest(run_dir, [*AGENT_FILES, _PROGRESS], check_all=True)
        if _PROGRESS not in found.files:
            raise InputError(
                f"run_dir: {found.folder} holds no replay or optimiser, so the run cannot go on. "
                "Its agent still loads; choose another folder to train in"
            )
        spec, snapshot = unpack_agent(found)
        counts = json.loads(found.files[_PROGRESS])
        shards, warmup_updates = counts.pop("shards"), counts.pop("warmup_updates")
        return cls(found.folder, spec, snapshot.weights, Progress(**counts), shards, warmup_updates)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def part(self, name: str) -> State:
        return read_state(self.folder / name)

    def require_fit(self, model: Model) -> None:
        try:
            model.load_weights(self.weights)
        except RuntimeError as error:
            raise InputError(
                f"network.encoder or features.kind: the code has changed since the run: {error}"
            ) from None


def shard_part(index: int) -> str:
    return f"replay-{index}.npz"


def write_part(draft: checkpoint.Draft, name: str, state: State) -> checkpoint.Digests:
    return draft.write(name, partial(write_state, state))


def write_progress(
    draft: checkpoint.Draft, progress: Progress, shards: int, warmup_updates: int
) -> None:
    counts = vars(progress) | {"shards": shards, "warmup_updates": warmup_updates}
    draft.write(_PROGRESS, json.dumps(counts).encode())
