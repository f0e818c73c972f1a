"""`sfdist train`, in a new folder or in one that already holds a run."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from sfdist.agent.baselines import build_model
from sfdist.agent.saved import Snapshot
from sfdist.base.errors import InputError
from sfdist.config.loading import (
    continuing,
    given_settings,
    load_config,
    require_same_run,
    validate,
)
from sfdist.config.schema import Config
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.scores import Evaluation
from sfdist.jobs import media
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.storage import checkpoint, run_folder
from sfdist.tracking.console import ProgressDisplay, say
from sfdist.tracking.results import show_results
from sfdist.tracking.tracker import Tracker, record_start
from sfdist.training.local import LocalRunner
from sfdist.training.plan import Plan
from sfdist.training.recording import Recorder
from sfdist.training.saved_run import SavedRun
from sfdist.training.saving import Saver, Stop, Watch

Run = Callable[[Recorder, Saver, Stop], tuple[Snapshot, Evaluation]]


def train(config: Config | str | os.PathLike[str] | None = None) -> run_folder.Result:
    """Train or resume, from a Config, a preset's name or the path of a YAML file."""
    config = _checked_copy(config) if isinstance(config, Config) else load_config(config)
    config.run_dir = run_dir = run_folder.choose(config.run_dir, config.env.id)
    with run_folder.hold(run_dir):
        summary = train_in(run_dir, config)
    show_results(summary)
    say(f"Run folder: {run_dir}")
    return run_folder.Result(run_dir, summary)


def train_in(
    run_dir: Path, config: Config, watch: Watch | None = None, group: Any = None, **changes: Any
) -> dict[str, Any]:
    """The caller holds the folder. A sweep gives its `watch` and its placement `group`.

    An ablation changes hyperparameters that have no key, as in `psi={"nearly_greedy": 0.1}`.
    """
    config, earlier = match_earlier_run(config, run_dir)
    if summary := _finished_summary(config, run_dir):
        say("This run is already finished, so nothing was changed. Raise total_steps to go on.")
        return summary
    saved = SavedRun.latest(run_dir) if earlier else None
    if earlier and not saved:
        say("Warning: this run has no checkpoint, so it starts again from step 0.")
    elif earlier and config.total_steps > earlier.total_steps:  # a preset's may have grown
        say(f"total_steps is raised from {earlier.total_steps:,} to {config.total_steps:,}.")
    summary = _run(Plan.check(config, saved, changes), run_dir, watch, group)
    write_report(Study.of_folder(run_dir))
    return summary


def _run(plan: Plan, run_dir: Path, watch: Watch | None, group: Any) -> dict[str, Any]:
    config = plan.config
    with ExitStack() as stack:
        if config.collectors.count:
            run, device = _start_on_ray(plan, run_dir, group, stack)
        else:
            run, device = _start_here(plan, stack)
        _announce(plan, device)
        config.env.max_episode_steps = plan.factory.time_limit
        record_start(run_dir, plan.start.env_steps)
        run_folder.write_config(run_dir, config)
        _reopen(run_dir)
        display = ProgressDisplay(config.total_steps)
        tracker = stack.enter_context(Tracker(config, run_dir, display, step="env_steps"))
        recorder = Recorder(plan, run_dir, tracker)
        snapshot, evaluation = run(
            recorder, Saver(plan, run_dir, recorder.saved), Stop(plan, watch)
        )
        pictures = media.draw_pictures(plan, snapshot, evaluation, run_dir) if tracker.wandb else []
        recorder.evaluated(evaluation, pictures)
        summary = recorder.summary(evaluation)
        if tracker.wandb:  # last, since nothing is sent to W&B after it has failed once
            tracker.wandb.log_table("test_tasks", evaluation.task_rows())
            with media.agent_alone(plan.spec, snapshot) as folder:
                tracker.wandb.log_agent(folder)

    from sfdist.rllib.module import export  # RLlib takes seconds to import

    if build_model(plan.spec).is_stateless:  # as the module is
        export(plan.spec, snapshot.weights, run_dir / "rllib")
    run_folder.write_json(run_dir / run_folder.SUMMARY, summary)
    return summary


def _checked_copy(config: Config) -> Config:
    """As `config.yaml` will hold it. `model_copy` skips validation, so it is done again."""
    try:
        return validate(Config, given_settings(config))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"kwargs may hold only numbers, text, lists and dicts: {error}") from None


def _start_here(plan: Plan, stack: ExitStack) -> tuple[Run, str]:
    runner = LocalRunner(plan)

    from sfdist.rllib.evaluator import RLlibEvaluator

    evaluator = stack.enter_context(closing(RLlibEvaluator(plan.spec, plan.factory, plan.suite)))
    return partial(runner.run, evaluator=evaluator), runner.device


def _start_on_ray(plan: Plan, run_dir: Path, group: Any, stack: ExitStack) -> tuple[Run, str]:
    from sfdist.distributed import cluster
    from sfdist.distributed.driver import Supervisor

    stack.enter_context(cluster.connection())
    supervisor = stack.enter_context(closing(Supervisor(plan, run_dir, group)))
    say("Starting the Ray actors.")
    supervisor.start()
    return supervisor.run, supervisor.device


def _announce(plan: Plan, device: str) -> None:
    config, env = plan.config, plan.spec.env
    count = config.collectors.count
    where = f"{count} Ray collector(s)" if count else "one process"
    say(
        f"Training on {config.env.id} ({env.num_actions} actions, {env.num_cumulants} cumulants, "
        f"{config.features.kind} features) "
        f"with {where} and the learner on {device}, into {config.run_dir}"
    )
    if plan.saved:
        say(f"Resuming from step {plan.start.env_steps:,}, in {plan.saved.folder.name}.")
    if not (config.env.max_episode_steps or plan.factory.registered_time_limit):
        say(
            f"{config.env.id} registers no time limit, so episodes are cut at "
            f"{plan.factory.time_limit} steps. Set env.max_episode_steps to change that."
        )


def match_earlier_run(config: Config, run_dir: Path) -> tuple[Config, Config | None]:
    """The config to go on with, and the folder's own if it has one. Refuses another run's."""
    earlier = run_folder.earlier_config(run_dir, Config)
    if earlier is not None:
        config = continuing(config, earlier)
        _fill_in_as_before(config, earlier)
        require_same_run(config, earlier)
    return config, earlier


def _finished_summary(config: Config, run_dir: Path) -> dict[str, Any] | None:
    """None too if the final agent is damaged, since the run can then make it again."""
    summary = run_folder.read_summary(run_dir)
    if summary is None:
        return None
    is_done = summary["env_steps"] == config.total_steps
    if checkpoint.newest_folder(run_dir) is None:  # deleted to save space
        if not is_done:
            raise InputError(f"total_steps: {run_dir} has no checkpoint left to go on from")
        return summary
    if not is_done:
        return None
    saved = checkpoint.load_latest(run_dir, (), check_all=True)
    return summary if saved.env_steps == config.total_steps else None


def _reopen(run_dir: Path) -> None:
    """A summary marks a finished run, so that of a run that goes on is put aside."""
    if summary := run_folder.read_summary(run_dir):
        (run_dir / run_folder.SUMMARY).replace(
            run_dir / f"summary-step-{summary['env_steps']}.json"
        )


def _fill_in_as_before(config: Config, earlier: Config) -> None:
    """The first start wrote down what it took from the registry and from `features.source`."""
    if config.env.max_episode_steps is None and config.env.id == earlier.env.id:
        config.env.max_episode_steps = EnvFactory(config.env).time_limit
    if _is_same_file(config.evaluation.transitions, earlier.evaluation.transitions):
        earlier.evaluation.transitions = config.evaluation.transitions
    features, before = config.features, earlier.features
    if _is_same_file(features.source, before.source):
        adopted = {
            "source": before.source,
            "kind": features.kind if features.is_learned else before.kind,
            "dim": features.dim or before.dim,
            "kwargs": before.kwargs | features.kwargs,
        }
        config.features = features.model_copy(update=adopted)


def _is_same_file(given: Path | None, before: Path | None) -> bool:
    """By name, since a new cluster unpacks the job's working folder somewhere else."""
    return bool(given and before and given.expanduser().resolve().name == before.name)
