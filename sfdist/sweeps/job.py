"""`sfdist sweep`: checks every trial, runs those that have work left, and reports."""

import json
import math
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sfdist.agent.model import build_model
from sfdist.base.errors import InputError, SfdistError, suggestion
from sfdist.base.paths import Location
from sfdist.base.signals import HeldSignals
from sfdist.base.watchdog import watchdog
from sfdist.config.changes import continuing
from sfdist.config.loading import CONFIG, STARTS
from sfdist.config.schema import Config, ModelFeaturesConfig, RunConfig
from sfdist.config.sweep import Sweep
from sfdist.distributed import cluster
from sfdist.distributed.calls import Timeouts
from sfdist.distributed.cluster import require_visible
from sfdist.jobs import model_features
from sfdist.reports import tables
from sfdist.reports.page import write_report
from sfdist.reports.ranking import show_ranking
from sfdist.reports.study import Study
from sfdist.storage import run_folder
from sfdist.storage.ownership import EXPORTS
from sfdist.storage.stores import store_at
from sfdist.storage.sweep_folder import ERROR, LOG, Entry, Listing, Status, require_room, status_of
from sfdist.sweeps import tuning
from sfdist.sweeps.trials import Trial, in_trial
from sfdist.sweeps.worker import Assignment, StopRequest
from sfdist.tracking.console import say
from sfdist.tracking.names import METRICS
from sfdist.training.inputs import match_earlier_run
from sfdist.training.plan import Plan
from sfdist.training.resolution import kept_settings


def run(sweep: Sweep, trials: list[Trial], run_dir: Location) -> None:
    if (run_dir / STARTS).exists() or (run_dir / "metrics.jsonl").exists():
        raise InputError(f"run_dir: {run_dir} holds a single run; choose another folder")
    trials = as_resumed(trials)
    listing, stop_request = _listing(sweep, trials), StopRequest()
    with run_folder.hold(run_dir):
        require_room(run_dir, listing.trials)
        _remark(sweep, listing, run_dir)
        waiting = _assignments(sweep, trials, stop_request)
        say(f"{len(trials)} trial(s), of which {len(waiting)} are to run, in {run_dir}")
        signals = HeldSignals(stop_request.send)
        if waiting:
            with cluster.connection(), signals:
                reserved = tuning.reservations(waiting)
                require_visible(run_dir, Timeouts(None))
                listing.write(run_dir)
                for assignment in waiting:
                    run_folder.delete(assignment.trial.folder / ERROR)
                tuning.run_trials(waiting, reserved, sweep.max_concurrent_trials, signals)
        else:
            listing.write(run_dir)
        if signals.is_asked:
            setting = shlex.quote(f"run_dir={run_dir}")
            say(f"Saved and stopped. To go on, run the same command with {setting}")
            signals.leave()
        _conclude(run_dir)


def _listing(sweep: Sweep, trials: Sequence[Trial]) -> Listing:
    entries = [Entry(t.folder.name, t.setting, t.config.seed, t.total_steps) for t in trials]
    return Listing(sweep.command, sweep.metric.name, sweep.metric.goal, entries)


def _remark(sweep: Sweep, listing: Listing, run_dir: Location) -> None:
    name = sweep.metric.name
    if name and name not in (known := METRICS[sweep.command]):
        say(f"Warning: metric.name: no run logs {name}.{suggestion(name, known)}")
    for key, parameter in sweep.parameters.items():
        if parameter.doubt:
            say(f"Warning: parameters.{key}: {parameter.doubt}.")
    if (run_dir / run_folder.SWEEP).exists():
        before, now = ({e.folder for e in each.trials} for each in (Listing.read(run_dir), listing))
        if left_out := sorted(name for name in before - now if (run_dir / name).exists()):
            say(
                f"Warning: {len(left_out)} earlier trial(s), such as {left_out[0]}, are not in the "
                "sweep now. Their folders stay, but the table and the report leave them out."
            )


def _assignments(
    sweep: Sweep, trials: Sequence[Trial], stop_request: StopRequest
) -> list[Assignment]:
    """For those that have work left. Every trial is checked, the finished ones too."""
    stopping = sweep.early_terminate.model_copy()
    contests = check_trials(trials, validates=stopping.type == "asha")
    rivals, done = defaultdict(list), {Status.FINISHED}
    if stopping.type == "asha":
        longest = max(trial.total_steps for trial in trials)
        stopping.min_steps = stopping.min_steps or math.ceil(longest / stopping.eta**2)
        done.add(Status.STOPPED)
        for trial, contest in zip(trials, contests, strict=True):
            rivals[contest].append(trial.folder)
    variables = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
    return [
        Assignment(trial, stopping, rivals[contest], stop_request, variables)
        for trial, contest in zip(trials, contests, strict=True)
        if status_of(trial.folder, trial.total_steps) not in done
    ]


def _conclude(run_dir: Location) -> None:
    study = Study.of_folder(run_dir)
    show_ranking(study)
    if any(store_at(run_dir).scratch().glob("*/wandb/offline-run-*")):
        say(f"W&B was offline. Each trial's {LOG} has the command that uploads it.")
    say(f"Report: {write_report(study)}")
    if (table := run_dir / EXPORTS / tables.MARKDOWN).exists():
        say(f"Tasks by settings: {table}, and beside it {tables.LATEX}")
    counts = Counter(run.status for run in study.runs)
    if lost := counts.total() - counts[Status.FINISHED] - counts[Status.STOPPED]:
        raise SfdistError(
            f"{lost} of {counts.total()} trials failed. Each one's folder has the cause in "
            f"{ERROR}, and the same command tries them again"
        )


def as_resumed(trials: Sequence[Trial]) -> list[Trial]:
    """Keys that are not given keep their saved values, which a setting's new seeds take too."""
    found: dict[Location, Trial] = {}
    saved: dict[str, RunConfig] = {}
    for trial in sorted(trials, key=lambda trial: not (trial.folder / CONFIG).exists()):
        try:
            own = run_folder.earlier_config(trial.folder, type(trial.config))
            if earlier := own or saved.get(trial.setting):
                saved[trial.setting] = earlier
                found[trial.folder] = replace(trial, config=continuing(trial.config, earlier))
        except SfdistError as error:
            raise in_trial(trial.folder.name, error) from None
    kept = {
        v
        for t in trials
        if t.folder in found
        for v in kept_settings(t.config, found[t.folder].config)
    }
    if kept:
        say(f"Earlier trials keep their own {', '.join(sorted(kept))}.")
    if kept and len(found) < len(trials):
        raise InputError(
            "the new settings would not have the values that the earlier trials keep, so could not "
            "be compared with them. Give those values, or another run_dir"
        )
    return [found.get(trial.folder, trial) for trial in trials]


def check_trials(trials: Sequence[Trial], validates: bool) -> list[str]:
    """Returns each one's contest: trials compete in early stopping only if theirs is the same."""
    contests: dict[str, str] = {}
    found = []
    for trial in trials:
        config, draw = trial.config.model_copy(deep=True), ""
        try:
            if isinstance(config, Config):
                match_earlier_run(config, trial.folder)
                if trial.setting not in contests:
                    contests[trial.setting] = _check_training(config, validates)
            elif isinstance(config, ModelFeaturesConfig):
                model_features.match_earlier_run(config, trial.folder)
                draw = f" from seed {config.seed}" if config.mdp == "random" else ""
                if trial.setting not in contests:
                    model_features.checked_mdp(config)
                    contests[trial.setting] = json.dumps(
                        [config.mdp, config.mdp_kwargs, config.gamma]
                    )
        except SfdistError as error:
            raise in_trial(trial.folder.name, error) from None
        found.append(contests[trial.setting] + draw)
    return found


def _check_training(config: Config, validates: bool) -> str:
    with watchdog(config.timeout_s):
        plan = Plan.check(config)
        config = plan.config
        has_begun = config.run_dir is not None and (config.run_dir / STARTS).exists()
        plan.inspect(may_refuse=not has_begun)
    if not validates:
        return ""
    validation = plan.suite.for_validation(config)
    try:
        build_model(plan.spec).require_playable(validation.weights)
    except InputError as error:
        raise InputError(f"early_terminate: {error}") from None
    return json.dumps([config.env.model_dump(), config.gamma, validation.labels], sort_keys=True)
