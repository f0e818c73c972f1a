"""What a finished run shows besides its metrics: two pictures and, for W&B, its agent."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sfdist.agent.model import ModelSpec
from sfdist.agent.policy import unit
from sfdist.agent.saved import Snapshot, write_agent
from sfdist.evaluation.film import Panel, can_render, film
from sfdist.evaluation.scores import Evaluation
from sfdist.reports.plots import task_map
from sfdist.storage import checkpoint, run_folder
from sfdist.tracking.console import say
from sfdist.tracking.results import name_of
from sfdist.training.plan import Plan

_PANELS, _MOST_STEPS = 3, 100


@contextlib.contextmanager
def agent_alone(spec: ModelSpec, snapshot: Snapshot) -> Iterator[Path]:
    """A folder that `sfdist.load` opens, without the replay."""
    with tempfile.TemporaryDirectory() as name:
        with checkpoint.saving(Path(name), snapshot.env_steps) as draft:
            write_agent(draft, spec, snapshot)
        yield Path(name)


def draw_pictures(
    plan: Plan, snapshot: Snapshot, evaluation: Evaluation, folder: Path
) -> list[Path]:
    rows = [row for row in evaluation.task_rows() if row["candidates"] == evaluation.default_choice]
    task_map(rows, evaluation.cumulant_names).savefig(map_path := folder / "task_map.png")
    try:
        if not (plan.config.wandb.video and can_render(plan.factory)):
            return [map_path]
        panels = [
            Panel(name_of(row), np.array(row.get("w", row["task"]))) for row in _most_unlike(rows)
        ]
        model, seed = snapshot.to_model(plan.spec), plan.suite.reset_seed(0, episode=0)
        content, _ = film(model, plan.factory, panels, [seed], _MOST_STEPS)
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]
        say(f"Warning: no video, as {plan.config.env.id} failed to render ({cause:.200}).")
        return [map_path]
    (video := folder / run_folder.VIDEO).write_bytes(content)
    return [map_path, video]


def _most_unlike(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The task with the highest return, and then each time the one that points farthest away."""
    directions = unit(np.array([row.get("w", row["task"]) for row in rows]))
    chosen = [int(np.argmax([row["return"] for row in rows]))]
    while len(chosen) < min(len(rows), _PANELS):
        likeness = (directions @ directions[chosen].T).max(1)
        likeness[chosen] = np.inf
        chosen.append(int(likeness.argmin()))
    return [rows[index] for index in chosen]
