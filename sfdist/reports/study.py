"""The runs that one report covers, as their folders stand. Reading changes nothing in them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.files import plain, read_yaml
from sfdist.config.loading import CONFIG, STARTS, dotted, require_whole
from sfdist.storage import run_folder
from sfdist.storage.run_folder import read_rows
from sfdist.storage.sweep_folder import Listing, Status, status_of

Row = dict[str, Any]

_NO_PART_OF_A_SETTING = ("run_dir", "seed", "timeout_s", "wandb.", "checkpoint.")


@dataclass(frozen=True)
class Run:
    folder: Location
    setting: str
    seed: int
    status: Status

    @cached_property
    def config(self) -> Row:
        return _config(self.folder) if (self.folder / CONFIG).exists() else {}

    @property
    def unit(self) -> str:
        """Of its clock."""
        is_online = "total_steps" in self.config and not self.config.get("data.path")
        return "steps" if is_online else "updates"

    @property
    def cumulant_names(self) -> list[str]:
        names = self.config.get("env.cumulant_names") or self.latest.get("cumulant_names", [])
        return list(names)

    def rows(self) -> list[Row]:
        return read_rows(self.folder / "metrics.jsonl")

    def evaluations(self) -> dict[int, list[Row]]:
        """By step. One that was played again, after a kill, counts once."""
        lines = read_rows(self.folder / "evaluations.jsonl")
        return {line["snapshot_steps"]: line["tasks"] for line in lines}

    @cached_property
    def latest(self) -> Row:
        """The figures of its last evaluation, or for Model Features its last row."""
        rows = [row for row in self.rows() if "snapshot_steps" in row or "loss" in row]
        summary = run_folder.read_summary(self.folder) or {}
        numbers = {name: value for name, value in summary.items() if name != "tasks"}
        return (rows[-1] if rows else {}) | numbers

    def own_tasks(self) -> list[Row]:
        """The last evaluation's rows for the agent's own choice of candidates."""
        return max(self.own_evaluations().items(), default=(0, []))[1]

    def own_evaluations(self) -> dict[int, list[Row]]:
        return {
            step: [row for row in rows if row["candidates"] == self.config["gpi.candidates"]]
            for step, rows in self.evaluations().items()
        }

    def curve(self, metric: str) -> np.ndarray:
        """[2, points]: the agent's age, and the metric then, on the same episodes each time."""
        points, comparable = {}, metric.replace("eval/", "curve/")  # older releases have none
        for row in self.rows():
            if (value := row.get(comparable, row.get(metric))) is not None:
                points[row.get("snapshot_steps") or row["env_steps"] or row["updates"]] = value
        return np.array(sorted(points.items()), dtype=float).reshape(-1, 2).T

    def errors(self, metric: str) -> np.ndarray:
        """The standard error of each point of a return's or a score's curve; 0 where unknown."""
        (steps, values), (section, _, name) = self.curve(metric), metric.rpartition("/")
        if name not in ("return", "score"):
            return np.zeros_like(values)
        errors, returns = (
            dict(self.curve(f"{section}/{n}").T) for n in ("return_stderr", "return")
        )
        shares = [errors.get(step, 0) / (abs(returns.get(step, 0)) or np.inf) for step in steps]
        return np.abs(values) * shares


@dataclass(frozen=True)
class Study:
    folder: Location  # where its report goes
    name: str
    command: str
    runs: list[Run]
    is_single: bool = False
    named_metric: tuple[str, str] | None = None  # with its goal

    @classmethod
    def of_folder(cls, folder: Location) -> Self:
        if (folder / run_folder.SWEEP).exists():
            listing = Listing.read(folder)
            runs = [
                Run(path := folder / e.folder, e.setting, e.seed, status_of(path, e.total_steps))
                for e in listing.trials
            ]
            metric = (listing.metric, listing.goal) if listing.metric and listing.goal else None
            return cls(folder, folder.name, listing.command, runs, named_metric=metric)
        config = _config(folder) if (folder / CONFIG).is_file() else {}
        if not {"run_dir", "seed", "wandb.name"} <= set(config):
            cause = "holds no run or sweep" if folder.exists() else "no such folder"
            raise InputError(f"{folder}: {cause}; give a run_dir")
        name = str(config["wandb.name"] or folder.name)
        steps = config.get("total_updates") or config.get("total_steps", 0)
        run = Run(folder, name, config["seed"], status_of(folder, steps))
        return cls(folder, name, "train" if steps else "model-features", [run], is_single=True)

    @classmethod
    def comparing(cls, studies: Sequence[Self], folder: Location) -> Self:
        """Runs that differ only in their seeds share a setting."""
        if (folder / CONFIG).exists() or (folder / run_folder.SWEEP).exists():
            raise InputError(f"out: {folder} has a report of its own; choose another folder")
        if len({study.command for study in studies}) > 1:
            raise InputError("out: runs of train and of model-features cannot be compared")
        singles = [study.runs[0] for study in studies if study.is_single]
        keys = {k for run in singles for k in run.config if not k.startswith(_NO_PART_OF_A_SETTING)}
        differing = sorted(k for k in keys if len({repr(run.config.get(k)) for run in singles}) > 1)
        runs = [
            replace(run, setting=", ".join(f"{k}={run.config.get(k)}" for k in differing) or "runs")
            for run in singles
        ]
        for sweep in (study for study in studies if not study.is_single):
            runs += [replace(run, setting=f"{sweep.name}: {run.setting}") for run in sweep.runs]
        for (setting, seed), count in Counter((run.setting, run.seed) for run in runs).items():
            if count > 1:
                raise InputError(
                    f"out: {count} of the runs have seed {seed} of {setting}; keep one"
                )
        return cls(folder, folder.name, studies[0].command, runs)

    @property
    def unit(self) -> str:
        return " or ".join(sorted({run.unit for run in self.runs if run.config}))

    @cached_property
    def settings(self) -> dict[str, list[Run]]:
        found: dict[str, list[Run]] = {}
        for run in self.runs:
            found.setdefault(run.setting, []).append(run)
        return found

    @cached_property
    def metric(self) -> tuple[str, str]:
        """What runs are compared by, and the goal. A named one must be in some run."""
        known = [run.latest for run in self.runs if run.latest]
        if self.named_metric and any(is_number(k.get(self.named_metric[0])) for k in known):
            return self.named_metric
        if self.command != "train":
            return "loss", "minimize"
        if known and all("held_out/value_loss" in latest for latest in known):
            return "held_out/value_loss", "minimize"
        has_score = known and all("eval/score" in latest for latest in known)
        return ("eval/score" if has_score else "eval/return"), "maximize"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _config(folder: Location) -> Row:
    settings = plain(read_yaml(folder / CONFIG))
    if (folder / STARTS).exists():
        require_whole(settings, folder / CONFIG)
    return dict(dotted(settings)) if isinstance(settings, dict) else {}
