"""An agent at one moment of its training, and its files in a checkpoint."""

import json
from dataclasses import dataclass

import safetensors.numpy

from sfdist.agent.model import Model, ModelSpec, build_model
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.base.state import from_bytes
from sfdist.config.values import AgentStep
from sfdist.data.transitions import Transitions, Weights
from sfdist.storage import checkpoint

AGENT_FILES = _SPEC, _WEIGHTS = "agent.json", "agent.safetensors"
STEPS = "steps.npz"  # from which a task is inferred


@dataclass(frozen=True)
class Snapshot:
    weights: Weights
    env_steps: int  # the run's clock when the learner was last given work; on a data set, updates

    def to_model(self, spec: ModelSpec) -> Model:
        (model := build_model(spec)).load_weights(self.weights)
        return model


def write_agent(draft: checkpoint.Draft, spec: ModelSpec, snapshot: Snapshot) -> None:
    draft.write(_SPEC, json.dumps(spec.to_json()).encode())
    draft.write(_WEIGHTS, safetensors.numpy.save(snapshot.weights))


def read_agent(run_dir: Location, step: AgentStep | None = None) -> tuple[ModelSpec, Snapshot]:
    if step == "best":
        return unpack_agent(checkpoint.load_best(run_dir, AGENT_FILES))
    if step is None:
        return unpack_agent(checkpoint.load_latest(run_dir, AGENT_FILES))
    return unpack_agent(checkpoint.load_step(run_dir, AGENT_FILES, step))


def read_steps(run_dir: Location) -> Transitions | None:
    """The newest serve a run's earlier agents too. Before format 6, none were saved."""
    if checkpoint.newest_folder(run_dir) is None:
        return None
    content = checkpoint.load_latest(run_dir, [STEPS]).files.get(STEPS)
    return None if content is None else Transitions(**from_bytes(content))


def unpack_agent(saved: checkpoint.Checkpoint) -> tuple[ModelSpec, Snapshot]:
    if _SPEC not in saved.files:
        raise InputError(f"{saved.folder}: holds no agent; use sfdist.tabular.ModelFeatures.load")
    spec = ModelSpec.from_json(json.loads(saved.files[_SPEC]))
    return spec, Snapshot(safetensors.numpy.load(saved.files[_WEIGHTS]), saved.env_steps)
