"""`sfdist evaluate`."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sfdist import run_folder
from sfdist.agent.saved import read_agent
from sfdist.config.loading import load_config
from sfdist.envs.factory import EnvFactory
from sfdist.errors import InputError
from sfdist.evaluation.suite import Suite
from sfdist.tracking.console import say
from sfdist.tracking.results import show_results
from sfdist.transitions import EnvSpec

_CHANGEABLE = ("evaluation.", "env.", "gpi.candidates=")


def evaluate(run: str, overrides: Sequence[str]) -> None:
    """Play the test tasks with a run's latest agent, and add the result to its folder."""
    run_dir = Path(run).expanduser().resolve()
    spec, snapshot = read_agent(run_dir)
    config = load_config(run_dir / run_folder.CONFIG, *overrides)
    settings = [override.removeprefix("--") for override in overrides]
    for setting in settings:
        if not setting.startswith(_CHANGEABLE):
            raise InputError(
                f"{setting.partition('=')[0]}: belongs to training; evaluate takes only "
                "evaluation.*, env.* and gpi.candidates"
            )
    keys = {setting.partition("=")[0] for setting in settings}
    if "evaluation.num_tasks" in keys and "evaluation.tasks" not in keys:
        config.evaluation.tasks = None  # else the run's own list would win
    factory = EnvFactory(config.env)
    _require_same_spaces(spec.env, factory.probe(), config.env.id)
    suite = Suite.for_run(config, spec.env.num_cumulants, factory.time_limit)

    from sfdist.rllib.evaluator import RLlibEvaluator  # RLlib takes seconds to import

    spec = replace(spec, candidates=config.gpi.candidates)
    with closing(RLlibEvaluator(spec, factory, suite)) as evaluator:
        summary = evaluator.evaluate(snapshot, final=True).summary()
    show_results(summary)
    path = (
        run_dir / "evaluate" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09d}.json"
    )
    path.parent.mkdir(exist_ok=True)
    run_folder.write_json(path, {"overrides": settings} | summary)
    say(f"Every task's figures: {path}")


def _require_same_spaces(trained: EnvSpec, found: EnvSpec, name: str) -> None:
    for (aspect, before), now in zip(
        trained.to_json().items(), found.to_json().values(), strict=True
    ):
        if before != now:
            raise InputError(
                f"env.id: {name} differs from the training environment in {aspect}: "
                f"{now!s:.200}, not {before!s:.200}"
            )
