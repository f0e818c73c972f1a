"""`sfdist evaluate`."""

import time
from contextlib import closing
from dataclasses import replace
from typing import Any

from sfdist.agent.model import build_model
from sfdist.base.errors import InputError
from sfdist.base.watchdog import watchdog
from sfdist.config.changes import changed
from sfdist.config.commands import AgentChoice
from sfdist.config.loading import Source, divide
from sfdist.config.schema import TASK_KEYS
from sfdist.envs.inspection import inspect_or_refuse
from sfdist.evaluation.suite import Suite
from sfdist.jobs.trained import Trained
from sfdist.storage import run_folder
from sfdist.tracking.console import say
from sfdist.tracking.results import show_results

_CHANGEABLE = ("evaluation.", "env.", "gpi.candidates=")


def evaluate(run_dir: Source, *settings: str, tasks: Any = None) -> dict[str, Any]:
    """Play test tasks with a run's agent, as `sfdist evaluate` does, and return the summary.

    Each setting is text, such as `"evaluation.tasks=[[1, 0, -1]]"`. The keys are `step`,
    `evaluation.*`, `env.*` and `gpi.candidates`. The summary has the metrics, such as
    `"eval/return"`, and each task's results under `"tasks"`. It is also saved in the run's
    folder, under `evaluate/`. `tasks` takes the place of `evaluation.tasks`, as an array
    `[tasks, cumulants]` or a dict from names to weights.
    """
    choice, changes = divide(AgentChoice, settings, _CHANGEABLE, "evaluate")
    agent = Trained.open(run_dir, choice.step, changes)
    config, keys = agent.config, {setting.partition("=")[0] for setting in changes}
    if "evaluation.num_tasks" in keys and keys.isdisjoint(TASK_KEYS):
        if agent.spec.env.num_cumulants == 1 and agent.spec.features.is_learned:
            raise InputError("evaluation.num_tasks: a scalar reward has no tasks to draw from")
        if not isinstance(config.evaluation.tasks, str):  # a distribution is drawn from again
            for key in TASK_KEYS:  # else the run's own tasks would win
                setattr(config.evaluation, key.removeprefix("evaluation."), None)
    if tasks is not None:
        if not keys.isdisjoint(TASK_KEYS):
            raise InputError("tasks: a setting names the test tasks too; give only one")
        agent = replace(
            agent, config=changed(config, dict.fromkeys(TASK_KEYS) | {TASK_KEYS[0]: tasks})
        )
    with watchdog(config.timeout_s):
        summary = {"overrides": [each.removeprefix("--") for each in settings]} | _summary(agent)
    show_results(summary, config.unit)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09d}.json"
    run_folder.write_json(path := agent.run_dir / "evaluate" / name, summary)
    say(f"Every task's results: {path}")
    return summary


def _summary(agent: Trained) -> dict[str, Any]:
    suite = Suite.for_run(agent.config, agent.spec.env, agent.factory.time_limit, agent.own_tasks)
    build_model(agent.spec).require_playable(suite.weights)
    notes = inspect_or_refuse(agent.factory, may_refuse=False)
    labelled = agent.labelled(suite.labelled_steps)

    from sfdist.rllib.evaluator import RLlibEvaluator  # RLlib takes seconds to import

    with closing(RLlibEvaluator(agent.spec, agent.factory, suite)) as evaluator:
        summary = evaluator.evaluate(agent.snapshot, final=True, labelled=labelled).summary()
    summary["notes"] += notes
    summary["warnings"][:0] = agent.warnings
    return summary
