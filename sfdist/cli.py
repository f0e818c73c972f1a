"""The `sfdist` command. Jobs are imported late, so that help and mistakes are answered quickly."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sfdist.base.errors import InputError, SfdistError, SfdistWarning
from sfdist.base.paths import local_path
from sfdist.config.reference import help_text

_FORMAT_WARNING = warnings.formatwarning


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # argparse would take --key=value for an unknown option, and lose the order of the settings.
    parsed = _parser().parse_args([a.removeprefix("--") if "=" in a else a for a in arguments])
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.insert(0, str(Path.cwd()))  # users' modules, as `python -m` would find them
    warnings.formatwarning = _format_warning
    try:
        parsed.command(parsed.words)
    except (SfdistError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError as error:
        print(f"error: out of memory. {error}", file=sys.stderr)
        return 1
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

    for run, words, example in (
        (_train, "[CONFIG] [key=value ...]", "four-room seed=1 collectors.count=2"),
        (_model_features, "[CONFIG] [key=value ...]", "mdp=FrozenLake-v1"),
        (_sweep, "SWEEP [key=value ...]", "configs/sweeps/features.yaml run_dir=runs/features"),
        (_evaluate, "RUN [key=value ...]", "runs/a 'evaluation.tasks=[[1, 0, -1]]'"),
        (
            _play,
            "RUN task=[...] out=FILE.gif [key=value ...]",
            "runs/a 'task=[1, 0, -1]' out=a.gif",
        ),
        (
            _search,
            "RUN maximise=[...] at_least=[...] [key=value ...]",
            "runs/a 'maximise=[1, 0, 0]' 'at_least=[null, -20, null]'",
        ),
        (_export, "RUN out=FILE.onnx [key=value ...]", "runs/a out=policy.onnx"),
        (_collect, "[RUN] out=FOLDER steps=N [key=value ...]", "runs/a out=data/a steps=1e5"),
        (_report, "RUN_OR_SWEEP ... [out=FOLDER]", "runs/a runs/b out=comparison"),
        (_dashboard, "[key=value ...]", "wandb.entity=my-team wandb.project=sfdist"),
    ):
        name, about = run.__name__[1:].replace("_", "-"), run.__doc__ or ""
        command = commands.add_parser(
            name,
            help=about,
            description=f"{about}\n\nexample: sfdist {name} {example}",
            usage=f"sfdist {name} {words}",
            epilog=help_text(name),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        first, count = words.split()[0], "*" if words.startswith("[") else "+"
        command.add_argument("words", nargs=count, metavar=first, help=argparse.SUPPRESS)
        command.set_defaults(command=run)
    return parser


def _split(words: list[str]) -> tuple[str | None, list[str]]:
    """The first word is the config, unless it is a setting. A file's path may hold an = too."""
    if words and ("=" not in words[0] or os.path.isfile(words[0])):  # noqa: PTH113
        return words[0], words[1:]
    return None, words


def _run_first(words: list[str]) -> tuple[str, list[str]]:
    """The folder of a sweep's trial has an = in its name."""
    if re.match(r"(out|task|goal|maximise|at_least|at_most)=", words[0]):
        raise InputError(f"the run's folder must come first, before {words[0]}")
    return words[0], words[1:]


def _train(words: list[str]) -> None:
    """Train universal successor features. CONFIG is a preset's name or a YAML file."""
    from sfdist.config.loading import load_config

    source, settings = _split(words)
    config = load_config(source, *settings)

    from sfdist.jobs.train import train

    train(config)


def _model_features(words: list[str]) -> None:
    """Learn Model Features of a finite MDP. CONFIG is a YAML file."""
    from sfdist.config.loading import load
    from sfdist.config.schema import ModelFeaturesConfig

    config = load(ModelFeaturesConfig, *_split(words))

    from sfdist.jobs.model_features import run

    run(config)


def _evaluate(words: list[str]) -> None:
    """Play test tasks with the saved agent in a run's folder."""
    from sfdist.jobs.evaluate import evaluate

    evaluate(*words)


def _play(words: list[str]) -> None:
    """Write a GIF of a saved agent's episodes."""
    from sfdist.jobs.play import play

    play(*_run_first(words))


def _search(words: list[str]) -> None:
    """Find the weights whose policy does best within limits on the cumulants."""
    from sfdist.jobs.search import search

    run, settings = _run_first(words)
    search(run, *settings)


def _export(words: list[str]) -> None:
    """Write a saved agent's policy as an ONNX or torch.export file."""
    from sfdist.jobs.export import export

    export(*_run_first(words))


def _collect(words: list[str]) -> None:
    """Write a Minari data set, from a run's agent or from random play."""
    from sfdist.jobs.collect import collect

    collect(*_split(words))


def _sweep(words: list[str]) -> None:
    """Run the settings and seeds of a sweep's YAML file on Ray Tune."""
    from sfdist.config.sweep import load_sweep
    from sfdist.sweeps.trials import expand

    sweep = load_sweep(local_path(words[0]).expanduser(), words[1:])
    run_dir, trials = expand(sweep, Path(words[0]).stem)

    from sfdist.sweeps.job import run

    run(sweep, trials, run_dir)


def _report(words: list[str]) -> None:
    """Write each folder's report.html, or with out= one that compares them all."""
    from sfdist.jobs.report import report

    report(words)


def _dashboard(words: list[str]) -> None:
    """Create or update the W&B workspace."""
    from sfdist.config.commands import DashboardConfig
    from sfdist.config.loading import load

    names = load(DashboardConfig, None, words).wandb

    from sfdist.tracking.dashboard import publish

    publish(names)
