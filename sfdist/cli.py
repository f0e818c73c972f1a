"""The `sfdist` command. Jobs are imported late, so that help and mistakes are answered quickly."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sfdist.base.errors import InputError, SfdistError, SfdistWarning

_FORMAT_WARNING = warnings.formatwarning


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # argparse would take --key=value for an unknown option, and lose the order of the settings.
    parsed = _parser().parse_args([a.removeprefix("--") if "=" in a else a for a in arguments])
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.insert(0, str(Path.cwd()))  # users' modules, as `python -m` would find them
    warnings.formatwarning = _format_warning
    try:
        parsed.command(parsed)
    except (SfdistError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _format_warning(
    message: Warning | str, category: type[Warning], *place: Any, **more: Any
) -> str:
    if issubclass(category, SfdistWarning):
        return f"Warning: {message}\n"
    return _FORMAT_WARNING(message, category, *place, **more)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sfdist", description="Train one agent over many tasks, then act on any new reward."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser(
        "train",
        help="train universal successor features",
        usage="sfdist train [CONFIG] [key=value ...]",
        epilog="example: sfdist train four-room seed=1 collectors.count=2",
    )
    train.add_argument(
        "words", nargs="*", metavar="...", help="a preset or YAML file, and settings"
    )
    train.set_defaults(command=_train)

    features = commands.add_parser(
        "model-features",
        help="learn Model Features of a finite MDP",
        usage="sfdist model-features [CONFIG] [key=value ...]",
        epilog="example: sfdist model-features mdp=FrozenLake-v1",
    )
    features.add_argument("words", nargs="*", metavar="...", help="a YAML file, and settings")
    features.set_defaults(command=_model_features)

    sweep = commands.add_parser(
        "sweep",
        help="run many settings and seeds on Ray Tune",
        epilog="example: sfdist sweep configs/sweeps/features.yaml run_dir=runs/features",
    )
    sweep.add_argument("file", metavar="SWEEP", help="a sweep's YAML file")
    sweep.add_argument("settings", nargs="*", default=[], metavar="key=value")
    sweep.set_defaults(command=_sweep)

    evaluate = commands.add_parser(
        "evaluate",
        help="play test tasks with a saved agent",
        epilog="example: sfdist evaluate RUN 'evaluation.tasks=[[1, 0, -1]]'",
    )
    evaluate.add_argument("run", metavar="RUN", help="a run's folder")
    evaluate.add_argument("settings", nargs="*", default=[], metavar="key=value")
    evaluate.set_defaults(command=_evaluate)

    report = commands.add_parser(
        "report",
        help="write report.html, its SVG figures and a CSV",
        usage="sfdist report RUN_OR_SWEEP ... [out=FOLDER]",
        epilog="Each folder gets its own report. With out=, one report compares them all.",
    )
    report.add_argument("words", nargs="+", metavar="...", help="folders of runs or sweeps")
    report.set_defaults(command=_report)

    dashboard = commands.add_parser(
        "dashboard",
        help="create or update the W&B workspace",
        epilog="example: sfdist dashboard wandb.entity=my-team wandb.project=sfdist",
    )
    dashboard.add_argument("settings", nargs="*", default=[], metavar="key=value")
    dashboard.set_defaults(command=_dashboard)
    return parser


def _split(words: list[str]) -> tuple[str | None, list[str]]:
    """The first word is the config, unless it is a setting. A file's path may hold an = too."""
    if words and ("=" not in words[0] or os.path.isfile(words[0])):  # noqa: PTH113
        return words[0], words[1:]
    return None, words


def _train(parsed: argparse.Namespace) -> None:
    from sfdist.config.loading import load_config

    source, settings = _split(parsed.words)
    config = load_config(source, *settings)

    from sfdist.jobs.train import train

    train(config)


def _model_features(parsed: argparse.Namespace) -> None:
    from sfdist.config.loading import load
    from sfdist.config.schema import ModelFeaturesConfig

    config = load(ModelFeaturesConfig, *_split(parsed.words))

    from sfdist.jobs.model_features import run

    run(config)


def _evaluate(parsed: argparse.Namespace) -> None:
    from sfdist.jobs.evaluate import evaluate

    evaluate(parsed.run, parsed.settings)


def _sweep(parsed: argparse.Namespace) -> None:
    from sfdist.config.sweep import load_sweep
    from sfdist.sweeps.trials import expand

    sweep = load_sweep(Path(parsed.file).expanduser(), parsed.settings)
    run_dir, trials = expand(sweep, Path(parsed.file).stem)

    from sfdist.sweeps.job import run

    run(sweep, trials, run_dir)


def _report(parsed: argparse.Namespace) -> None:
    from sfdist.jobs.report import report

    report(parsed.words)


def _dashboard(parsed: argparse.Namespace) -> None:
    from sfdist.config.loading import load
    from sfdist.config.schema import DashboardConfig

    names = load(DashboardConfig, None, parsed.settings).wandb

    from sfdist.tracking.dashboard import publish

    publish(names)
