"""`sfdist play`: a GIF of a saved agent's episodes."""

from collections.abc import Sequence

from sfdist.agent.agent import Agent
from sfdist.agent.model import Model
from sfdist.base.errors import InputError
from sfdist.base.paths import file_to_write
from sfdist.base.seeding import draw_seed, repeatable_torch, stream
from sfdist.base.watchdog import watchdog
from sfdist.config.commands import PlayConfig
from sfdist.config.loading import divide
from sfdist.evaluation.film import Panel, can_render, film
from sfdist.evaluation.suite import Suite
from sfdist.evaluation.tasks import WeightedTask
from sfdist.jobs.trained import Trained
from sfdist.learning.tasks import as_tasks
from sfdist.storage import run_folder
from sfdist.storage.ownership import require_replaceable
from sfdist.tracking.console import say
from sfdist.tracking.results import task_name

_RUNS_KEYS = "env.", "gpi.candidates=", "evaluation.labelled_steps="
_MOST_STEPS, _MOST_STEPS_IN_ALL = 1000, 9000  # the frames are held in memory


def play(run: str, settings: Sequence[str]) -> None:
    asked, changes = divide(PlayConfig, settings, _RUNS_KEYS, "play")
    require_replaceable(out := file_to_write(asked.out, ".gif"))
    if asked.task is not None and asked.goal is not None:
        raise InputError("task and goal: each says what to play; give only one")
    agent = Trained.open(run, asked.step, changes)
    model, factory = agent.snapshot.to_model(agent.spec), agent.factory
    with watchdog(agent.config.timeout_s), repeatable_torch(seed=0, threads=1):
        if not can_render(factory):
            raise InputError(
                f"env.id: {factory.id} does not render. Give it metadata = "
                "{'render_modes': ['rgb_array']}, an argument render_mode and a method render"
            )
        panels = (
            _of_tasks(agent, model, asked.task)
            if asked.goal is None
            else _of_goal(model, asked.goal)
        )
        seeds = [draw_seed(stream(asked.seed, "play", index)) for index in range(asked.episodes)]
        steps = min(_MOST_STEPS, _MOST_STEPS_IN_ALL // (len(panels) * len(seeds)))
        content, longest = film(model, factory, panels, seeds, steps)
    out.parent.mkdir(parents=True, exist_ok=True)
    run_folder.write_bytes(out, content)
    say(f"Wrote {out}: {asked.episodes} episode(s) of {' and '.join(p.label for p in panels)}")
    if longest == steps:
        say(f"Only the first {steps:,} steps of an episode are shown.")


def _of_tasks(agent: Trained, model: Model, given: list[list[float]] | None) -> list[Panel]:
    """As in evaluation, a task weighs the cumulants. With learned features its w is inferred."""
    dim, is_learned = agent.spec.env.num_cumulants, agent.spec.features.is_learned
    if given is None and (dim > 1 or not model.features.has_tasks):
        example = (
            f"'task={[1] + [0] * (dim - 1)}'" if model.features.has_tasks else "goal=OBSERVATION"
        )
        raise InputError(f"task or goal: say what to play, as in {example}")
    tasks = as_tasks(given or [[1]], dim, "task")
    model.require_playable(tasks)
    count = agent.config.evaluation.labelled_steps * is_learned
    suite = Suite([WeightedTask(task) for task in tasks], episodes=1, labelled_steps=count)
    attempts, panels = suite.attempts(model, agent.labelled(count)), []
    for task, attempt in zip(tasks, attempts, strict=True):
        panels.append(Panel(f"task {task_name(task.tolist())}", attempt.w))
        if attempt.fit and attempt.fit.doubt:
            say(f"Warning: for {panels[-1].label}, {attempt.fit.doubt}")
        Agent(model, 0).episode(attempt.w)  # warns of a w that was not trained on
    return panels


def _of_goal(model: Model, goal: object) -> list[Panel]:
    if model.features.has_tasks:
        raise InputError("goal: is for features that were learned with no reward; give task=")
    return [Panel(f"goal {goal}", Agent(model, 0).goal_task(goal))]
