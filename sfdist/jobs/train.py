"""`sfdist train`, in a new folder or in one that already holds a run."""

import json
import math
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from sfdist.agent.saved import Snapshot
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.base.watchdog import watchdog
from sfdist.config.changes import changed, given_settings
from sfdist.config.inheritance import inheriting
from sfdist.config.loading import CONFIG, gives_time_limit, load_config, validate
from sfdist.config.schema import Config
from sfdist.data.sets.dataset import least_bytes
from sfdist.data.sets.formats import locate
from sfdist.evaluation.judge import Findings
from sfdist.evaluation.scores import Evaluation
from sfdist.jobs import media
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.storage import checkpoint, run_folder
from sfdist.storage.stores import store_at
from sfdist.tracking.console import ProgressDisplay, say
from sfdist.tracking.results import named_columns, show_results
from sfdist.tracking.tracker import Tracker, record_start
from sfdist.training.inputs import match_earlier_run
from sfdist.training.local import LocalRunner
from sfdist.training.offline import held_out_steps
from sfdist.training.plan import Plan
from sfdist.training.recording import Recorder
from sfdist.training.resolution import kept_settings
from sfdist.training.resources import machine_bytes, require_memory, why_no_gpu
from sfdist.training.saved_run import SavedRun
from sfdist.training.saving import Saver, Stop, Watch

Run = Callable[[Recorder, Saver, Stop], tuple[Snapshot, Findings]]


def train(config: Config | str | os.PathLike[str] | None = None) -> run_folder.Result:
    """Train or resume, from a `Config`, a preset's name or the path of a YAML file.

    It uses the Ray cluster that your program is connected to, or else one that is running on this
    machine, or else it starts one for the run. `collectors.count=0` needs none.
    """
    config = _checked_copy(config) if isinstance(config, Config) else load_config(config)
    if not (config.run_dir and (config.run_dir.expanduser() / CONFIG).exists()):
        config = inheriting(config)  # a run that goes on has its own keys
    config.run_dir = run_dir = run_folder.choose(config.run_dir, config.env.id or "data")
    with run_folder.hold(run_dir):
        summary = train_in(run_dir, config)
    show_results(summary, "steps" if summary["env_steps"] else "updates")
    say(f"Run folder: {run_dir}")
    return run_folder.Result(run_dir, summary)


def train_in(
    run_dir: Location, config: Config, watch: Watch | None = None, group: Any = None
) -> dict[str, Any]:
    """The caller holds the folder. A sweep gives its `watch` and its placement `group`."""
    if config.data.path:
        _require_room_for_data(config, config.data.path)
    given, (config, earlier) = config, match_earlier_run(config, run_dir)
    key = config.length_key
    if config.data.path and given.is_given("total_steps") and not earlier:
        say(f"A data set has no use for total_steps. The run is total_updates={config.length:,}.")
    if kept := kept_settings(given, config):
        say(f"The run in this folder keeps its own {', '.join(kept)}.")
    if summary := _finished_summary(config, run_dir):
        say(f"This run is already finished, so nothing was changed. Raise {key} to go on.")
        return summary
    saved = SavedRun.latest(run_dir) if earlier else None
    if earlier and not saved:
        say("Warning: this run has no checkpoint, so it starts again from step 0.")
    elif earlier and config.length > earlier.length:  # a preset's may have grown
        say(f"{key} is raised from {earlier.length:,} to {config.length:,}.")
    with watchdog(config.timeout_s):
        plan = Plan.check(config, saved)
        notes = plan.inspect(may_refuse=saved is None)
        summary = _run(plan, _as_written(plan, given, run_dir), run_dir, watch, group, notes)
    write_report(Study.of_folder(run_dir))
    return summary


def _run(
    plan: Plan,
    written: Config,
    run_dir: Location,
    watch: Watch | None,
    group: Any,
    notes: list[str],
) -> dict[str, Any]:
    config = plan.config
    with ExitStack() as stack:
        if config.collectors.count:
            run, device = _start_on_ray(plan, run_dir, group, stack)
        else:
            run, device = _start_here(plan, stack)
        _announce(plan, device, notes)
        record_start(run_dir, plan.start.env_steps)
        run_folder.write_config(run_dir, written)
        _reopen(run_dir)
        display = ProgressDisplay(config.length, config.unit)
        step = "updates" if plan.data else "env_steps"
        tracker = stack.enter_context(Tracker(config, run_dir, display, step))
        recorder = Recorder(plan, run_dir, tracker)
        saver = Saver(plan, run_dir, recorder.saved)
        snapshot, evaluation = run(recorder, saver, Stop(plan, watch))
        saver.offer_best(evaluation, lambda: snapshot)
        pictures = []
        if isinstance(evaluation, Evaluation):
            figures = store_at(run_dir) / run_folder.FIGURES
            figures.delete(run_folder.VIDEO)  # a shorter run's would pass for this one's
            folder = stack.enter_context(figures.staging())
            pictures = media.draw_pictures(plan, snapshot, evaluation, folder)
        recorder.evaluated(evaluation, pictures)
        summary = recorder.summary(evaluation)
        summary["notes"] += notes
        summary["warnings"][:0] = plan.warnings
        if tracker.wandb:  # last, since nothing is sent to W&B after it has failed once
            names = summary.get("cumulant_names", ())
            for table, key in ("test_tasks", "tasks"), ("front", "front_points"):
                if rows := summary.get(key):
                    tracker.wandb.log_table(table, [r | named_columns(r, names) for r in rows])
            with media.agent_alone(plan.spec, snapshot) as folder:
                tracker.wandb.log_agent(folder)

    from sfdist.rllib.module import export  # RLlib takes seconds to import

    with (store_at(run_dir) / "rllib").staging() as folder:
        export(plan.spec, snapshot.weights, folder)
    run_folder.write_json(run_dir / run_folder.SUMMARY, summary)
    return summary


def _as_written(plan: Plan, given: Config, run_dir: Location) -> Config:
    """The environment's own time limit is left unset, so that another environment keeps its own."""
    if not plan.world or plan.factory.time_limit != plan.factory.own_time_limit:
        return plan.config
    if given.env.max_episode_steps or (
        (run_dir / CONFIG).exists() and gives_time_limit(run_dir / CONFIG)
    ):
        return plan.config
    return changed(plan.config, {"env.max_episode_steps": None})


def _checked_copy(config: Config) -> Config:
    """As `config.yaml` will hold it. `model_copy` skips validation, so it is done again."""
    try:
        settings = given_settings(config)
        json.dumps(settings, ensure_ascii=False).encode()
        return validate(Config, settings)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"settings may hold only numbers, UTF-8 text, lists and dicts: {error}. A function "
            "cannot go in kwargs, so give one that makes the whole environment, wrapper or network"
        ) from None


def _require_room_for_data(config: Config, path: Location) -> None:
    """From the headers, as reading it through could take hours."""
    if (size := least_bytes(locate(path))) <= machine_bytes():
        return
    complaint = f"data.path: {path} needs at least"
    if config.collectors.count:
        from sfdist.distributed import cluster

        if not cluster.is_to_be_started():
            with cluster.connection():
                cluster.require_room_for_shards(size, complaint)
            return
    require_memory(size, complaint)


def _start_here(plan: Plan, stack: ExitStack) -> tuple[Run, str]:
    runner = LocalRunner(plan)
    evaluator = stack.enter_context(closing(plan.judge()))
    return partial(runner.run, evaluator=evaluator), runner.device


def _start_on_ray(plan: Plan, run_dir: Location, group: Any, stack: ExitStack) -> tuple[Run, str]:
    from sfdist.distributed import cluster
    from sfdist.distributed.driver import Supervisor

    if cluster.is_to_be_started():  # on this machine, so its limits are known now
        here = cluster.Node(os.cpu_count() or 1, gpus=math.inf)  # Ray will count those
        cluster.check_fit(plan.config, [here], resumes=plan.saved is not None)
        plan.require_room_for(plan.config.replay.shards)
        if plan.config.learner.device == "cpu" or why_no_gpu():
            plan.footprint.require_room_to_train(plan.config.learner.batch_size, "cpu")
    stack.enter_context(cluster.connection())
    supervisor = stack.enter_context(closing(Supervisor(plan, run_dir, group)))
    say("Starting the Ray actors.")
    supervisor.start()
    return supervisor.run, supervisor.device


def _announce(plan: Plan, device: str, notes: list[str]) -> None:
    config, env = plan.config, plan.spec.env
    count = config.collectors.count
    where = f"{count} Ray collector(s)" if count else "one process"
    if count == "auto":
        where = "as many Ray collectors as it can use"
    if not plan.data and plan.factory.is_batched:
        where += f", stepping batches of {config.collectors.envs:,},"
    learners = f"{config.learner.count} learners" if config.learner.count > 1 else "the learner"
    if plan.data:
        where = "Ray" if count else where
        say(f"Read {plan.data}")
    if plan.data and (held_out := held_out_steps(config, plan.data)):
        say(f"It learns from {plan.data.steps - held_out:,} steps, and holds out {held_out:,}.")
    for warning in plan.warnings:
        say(f"Warning: {warning}.")
    say(
        f"Training on {config.data.path or config.env.id} ({env.actions}, "
        f"{env.num_cumulants} cumulants, {config.features.kind} features) "
        f"with {where} and {learners} on {device}, into {config.run_dir}"
    )
    if plan.left_out:
        say(f"Left out of the observation, as it cannot be encoded: {', '.join(plan.left_out)}.")
    if plan.origin:
        say(str(plan.origin))
    if plan.saved:
        say(f"Resuming from step {plan.start.clock:,}, in {plan.saved.folder.name}.")
    if plan.saved and plan.saved.notice:
        say(plan.saved.notice)
    if not plan.world:
        return
    has_limit = plan.factory.config.max_episode_steps or plan.factory.registered_time_limit
    if not (has_limit or any("TimeLimit" in note for note in notes)):
        say(
            f"{config.env.id} registers no time limit, so episodes are cut at "
            f"{plan.factory.time_limit} steps. Set env.max_episode_steps to change that."
        )


def _finished_summary(config: Config, run_dir: Location) -> dict[str, Any] | None:
    """None too if the final agent is damaged, since the run can then make it again."""
    summary = run_folder.read_summary(run_dir)
    if summary is None:
        return None
    is_done = run_folder.clock_of(summary) == config.length
    if checkpoint.newest_folder(run_dir) is None:  # deleted to save space
        if not is_done:
            raise InputError(f"{config.length_key}: {run_dir} has no checkpoint left to go on from")
        return summary
    if not is_done:
        return None
    saved = checkpoint.load_latest(run_dir, (), check_all=True)
    return summary if saved.env_steps == config.length else None


def _reopen(run_dir: Location) -> None:
    """A summary marks a finished run, so that of a run that goes on is put aside."""
    if summary := run_folder.read_summary(run_dir):
        aside = run_dir / f"summary-step-{run_folder.clock_of(summary)}.json"
        run_folder.write_json(aside, summary)
        run_folder.delete(run_dir / run_folder.SUMMARY)
