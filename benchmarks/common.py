"""What the benchmarks share."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def parser(doc, *parts, has_tiny=False):
    """A script's command line. With `parts`, it runs those that are named, or else all."""
    found = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    if has_tiny:
        found.add_argument("--tiny", action="store_true", help="only to see that it runs")
    if parts:
        names = {part.__name__.replace("_", "-"): part for part in parts}
        found.add_argument(
            "parts",
            nargs="*",
            default=parts,
            metavar="|".join(names),
            type=lambda name: names.get(name) or found.error(f"there is no part {name}"),
        )
    return found


def run(command, run_dir, *settings):
    """Returns the run's summary and its wall-clock seconds."""
    started = time.monotonic()
    _command(command, run_dir, *settings)
    return json.loads((Path(run_dir) / "summary.json").read_text()), time.monotonic() - started


def sweep(path, run_dir, *settings):
    _command("sweep", run_dir, path, *settings)


def _command(command, run_dir, *settings):
    """As a user would type it."""
    program = Path(sys.executable).with_name("sfdist")
    words = [program, command, *settings, "wandb.mode=disabled", f"run_dir={run_dir}"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit {done.returncode}")


def quietly(command, *arguments):
    with redirect_stdout(None):
        return command(*arguments)


def metrics(run_dir):
    return list(map(json.loads, (Path(run_dir) / "metrics.jsonl").read_text().splitlines()))
