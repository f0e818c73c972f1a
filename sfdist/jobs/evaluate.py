"""`sfdist evaluate`."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from sfdist.agent.baselines import build_model
from sfdist.agent.model import ModelSpec
from sfdist.agent.saved import Snapshot, read_agent
from sfdist.base.errors import InputError
from sfdist.base.paths import Location, location
from sfdist.base.watchdog import watchdog
from sfdist.config.loading import CONFIG, load, load_config
from sfdist.config.schema import TASK_KEYS, AgentChoice, Config
from sfdist.envs.factory import EnvFactory
from sfdist.envs.inspection import inspect_or_refuse
from sfdist.evaluation.suite import Suite
from sfdist.storage import run_folder
from sfdist.tracking.console import say
from sfdist.tracking.results import show_results
from sfdist.training.methods import collect_labelled, method_for
from sfdist.training.probe import hosting
from sfdist.training.saved_run import read_labelled

_CHANGEABLE = ("evaluation.", "env.", "gpi.candidates=")


def evaluate(run: str, overrides: Sequence[str]) -> None:
    """Play the test tasks with a run's agent, and add the result to its folder."""
    run_dir = location(run).expanduser().resolve()
    given = [override.removeprefix("--") for override in overrides]
    choice = [setting for setting in given if setting.startswith("step=")]
    settings = [setting for setting in given if setting not in choice]
    spec, snapshot = read_agent(run_dir, load(AgentChoice, None, choice).step)
    config = load_config(run_dir / CONFIG, *settings)
    for setting in settings:
        if not setting.startswith(_CHANGEABLE):
            raise InputError(
                f"{setting.partition('=')[0]}: belongs to training; evaluate takes only "
                "step, evaluation.*, env.* and gpi.candidates"
            )
    keys = {setting.partition("=")[0] for setting in settings}
    if "evaluation.num_tasks" in keys and keys.isdisjoint(TASK_KEYS):
        if spec.env.num_cumulants == 1 and spec.features.is_learned:
            raise InputError("evaluation.num_tasks: a scalar reward has no tasks to draw from")
        if not isinstance(config.evaluation.tasks, str):  # a distribution is drawn from again
            for key in TASK_KEYS:  # else the run's own tasks would win
                setattr(config.evaluation, key.removeprefix("evaluation."), None)
    with watchdog(config.timeout_s):
        summary = _summary(run_dir, config, spec, snapshot, any(k.startswith("env.") for k in keys))
    show_results(summary, config.unit)
    if config.evaluation.transitions:
        say("These are returns of the fitted reward w . phi, as the file gives no other.")
    path = (
        run_dir / "evaluate" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09d}.json"
    )
    run_folder.write_json(path, {"overrides": given} | summary)
    say(f"Every task's results: {path}")


def _summary(
    run_dir: Location, config: Config, spec: ModelSpec, snapshot: Snapshot, is_other_env: bool
) -> dict[str, Any]:
    factory = EnvFactory(config.env, takes_scalar=spec.features.is_learned)
    factory, env = hosting(run_dir, factory, factory.first_step()[0], spec)
    model = build_model(spec)
    try:
        spec = method_for(config, env, {}).with_region(spec)
    except InputError:  # an older run's own sampler of tasks may be gone
        if config.gpi.candidates == "trusted":
            raise
    spec = replace(spec, env=env, candidates=config.gpi.candidates)
    suite, labelled = Suite.for_run(config, env, factory.time_limit), None
    model.require_playable(suite.weights)
    notes = inspect_or_refuse(factory, may_refuse=False)
    if count := suite.labelled_steps:
        if not is_other_env:
            labelled = read_labelled(run_dir, count)
        say(f"Inferring w from {count:,} {'replayed' if labelled else 'fresh'} steps.")
        labelled = labelled or collect_labelled(config, spec, factory, snapshot, count)

    from sfdist.rllib.evaluator import RLlibEvaluator  # RLlib takes seconds to import

    with closing(RLlibEvaluator(spec, factory, suite)) as evaluator:
        summary = evaluator.evaluate(snapshot, final=True, labelled=labelled).summary()
    return summary | {"notes": summary["notes"] + notes}
