"""What an exported file holds beside its network: a fixed w, and where it came from."""

import json
from typing import Any

import numpy as np

from sfdist.agent.agent import Agent
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.saved import Snapshot, read_steps
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.loading import CONFIG, load_config
from sfdist.config.values import AgentStep
from sfdist.data.spaces import space_to_json
from sfdist.data.transitions import Transitions
from sfdist.jobs.trained import Trained
from sfdist.learning.tasks import as_tasks
from sfdist.storage import run_folder
from sfdist.storage.ownership import MARK
from sfdist.tracking.console import say


def w_for(run_dir: Location, step: AgentStep | None, model: Model, task: list[float]) -> np.ndarray:
    """A task weighs the cumulants. One that can only weigh learned features is a w already."""
    spec, w = model.spec, np.array(task)
    is_w = len(task) == model.features.dim and len(task) != spec.env.num_cumulants
    if not is_w:
        (w,) = as_tasks([task], spec.env.num_cumulants, "task")
        if spec.features.is_learned:
            steps = _labelled(run_dir, step)
            (fit,) = model.fit_tasks(model.phi(steps), steps.cumulants @ w[:, None])
            if fit.doubt:
                say(f"Warning: {fit.doubt}.")
            w = fit.w
    if not w.any():
        raise InputError(f"task: {task} rewards nothing")
    Agent(model, 0).episode(w)  # refuses or warns of a w that was not trained on
    return w


def _labelled(run_dir: Location, step: AgentStep | None) -> Transitions:
    """As in evaluation, where the run has an environment."""
    steps = read_steps(run_dir)
    if (run_dir / CONFIG).exists() and (config := load_config(run_dir / CONFIG)).env.id:
        steps = Trained.open(run_dir, step, ()).labelled(config.evaluation.labelled_steps)
    if steps is None:
        raise InputError("task: the run has no steps to infer its w from; give that of infer_task")
    return steps


def metadata(
    run_dir: Location,
    spec: ModelSpec,
    snapshot: Snapshot,
    task: list[float] | None,
    w: np.ndarray | None,
) -> dict[str, str]:
    """Each as JSON. The run is given by its name, as a path would tell of this machine."""
    found: dict[str, Any] = {
        "run": run_dir.resolve().name,
        "step": snapshot.env_steps,
        "candidates": spec.candidates,
        "observation_space": space_to_json(spec.env.observations.space),
        "action_space": space_to_json(spec.env.actions.space),
    }
    if (run_dir / CONFIG).exists():
        env, summary = load_config(run_dir / CONFIG).env, run_folder.read_summary(run_dir) or {}
        found["cumulant_names"] = env.cumulant_names or summary.get("cumulant_names")
    if w is not None:
        found |= {"task": task, "w": w.tolist()}
    return {"sfdist": MARK} | {k: json.dumps(v) for k, v in found.items() if v is not None}
