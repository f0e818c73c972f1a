"""Tables of results. Each is printed as it is measured, and saved with where it was measured.

The files go to benchmarks/results/, or to the folder in SFDIST_RESULTS.
"""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import torch

from benchmarks.common import ROOT

FOLDER = ROOT / "benchmarks/results"


class Table:
    def __init__(self, name, *headings, seeds=(0,)):
        self._path = Path(os.environ.get("SFDIST_RESULTS", FOLDER), f"{name}.json")
        self._content = _origin() | {"seeds": list(seeds), "headings": headings, "rows": []}
        print(f"\n{markdown(headings)}\n{markdown(['---'] * len(headings))}", flush=True)

    def row(self, *cells, **values):
        """The cells are shown. The values are numbers for a plot."""
        print(markdown(cells), flush=True)
        self._content["rows"].append({"cells": list(map(str, cells))} | values)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        rows = ",\n  ".join(json.dumps(row, default=float) for row in self._content["rows"])
        about = json.dumps(self._content | {"rows": []}).removesuffix("]}")
        self._path.write_text(f"{about}\n  {rows}\n]}}\n")


def markdown(cells):
    return f"| {' | '.join(map(str, cells))} |"


def listed(values, style):
    return ", ".join(format(value, style) for value in values)


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def product_commit():
    """The last that changed what is measured, so that a change of the manual outdates nothing."""

    def git(*words):
        words = "git", *words, "--", "sfdist/*.py", "configs", "examples", "launch"
        return subprocess.run(words, cwd=ROOT, capture_output=True, text=True).stdout.strip()

    return git("log", "-1", "--format=%h") + "-dirty" * bool(git("status", "--porcelain"))


def _origin():
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    gpu = f", with an {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    command = shlex.join(["python", *sys.orig_argv[1:]])
    return {
        "command": re.sub(r" --folder[ =]\S+", "", command),  # a path means nothing elsewhere
        "commit": product_commit(),
        "cpu": f"{cpu.get('model name', platform.machine())}, family {cpu.get('cpu family')}{gpu}",
        "cores": psutil.cpu_count(),
        "python": platform.python_version(),
    }
