"""What the benchmarks share."""

import argparse
import json
import platform
import subprocess
import sys
import time
from pathlib import Path

import psutil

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


def table(*headings):
    """Start a Markdown table. Rows follow as they are measured."""
    print(f"{psutil.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def run(command, run_dir, *settings, cwd=ROOT):
    """Run an sfdist command as a user would. Returns its summary and its wall-clock seconds."""
    started = time.monotonic()
    program = Path(sys.executable).with_name("sfdist")
    words = [program, command, *settings, "wandb.mode=disabled", f"run_dir={run_dir}"]
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit {done.returncode}")
    return json.loads((Path(run_dir) / "summary.json").read_text()), time.monotonic() - started


def metrics(run_dir):
    return list(map(json.loads, (Path(run_dir) / "metrics.jsonl").read_text().splitlines()))
