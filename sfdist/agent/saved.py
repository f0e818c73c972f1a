"""An agent at one moment of its training, and its files in a checkpoint."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from sfdist import checkpoint
from sfdist.agent.model import Model, ModelSpec
from sfdist.errors import InputError
from sfdist.transitions import Weights


@dataclass(frozen=True)
class Snapshot:
    weights: Weights
    env_steps: int  # how many had been collected when the learner was last given work

    def to_model(self, spec: ModelSpec) -> Model:
        model = Model(spec)
        model.load_weights(self.weights)
        return model


def save_agent(run_dir: Path, spec: ModelSpec, snapshot: Snapshot) -> None:
    files = {
        "agent.json": json.dumps(spec.to_json(), allow_nan=False).encode(),
        "agent.safetensors": safetensors.numpy.save(snapshot.weights),
    }
    checkpoint.save(run_dir, checkpoint.Checkpoint(snapshot.env_steps, files))


def read_agent(run_dir: Path) -> tuple[ModelSpec, Snapshot]:
    saved = checkpoint.load_latest(run_dir)
    if "agent.json" not in saved.files:
        raise InputError(f"{run_dir}: holds no agent; use sfdist.tabular.ModelFeatures.load")
    spec = ModelSpec.from_json(json.loads(saved.files["agent.json"]))
    return spec, Snapshot(safetensors.numpy.load(saved.files["agent.safetensors"]), saved.env_steps)
