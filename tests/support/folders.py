"""Folders of runs and sweeps with figures that a test chooses."""

import json

import runs

from sfdist.storage import run_folder
from sfdist.storage.sweep_folder import Entry, Listing

STEPS = 300

CHOICES = "task", "training", "both", "trusted"


def write_run(folder, seed, scores, *settings):
    """An evaluation every 100 steps, with these scores. It is finished if there are three."""
    folder.mkdir(parents=True)
    run_folder.write_config(folder, runs.small(f"seed={seed}", f"total_steps={STEPS}", *settings))
    rows, evaluations = [], []
    for count, score in enumerate(scores, start=1):
        row = {"env_steps": 100 * count, "snapshot_steps": 100 * count}
        for prefix in ("eval", *(f"eval/{choice}" for choice in CHOICES)):
            row |= {f"{prefix}/score": score, f"{prefix}/return": 2 * score}
        returns = dict.fromkeys(("return", "undiscounted_return", "predicted_value"), 2 * score)
        tasks = [
            {"index": index, "task": task, "candidates": choice, "optimum": 2} | returns
            for choice in CHOICES
            for index, task in enumerate([[1, 0], [-1, 1]])
        ]
        rows.append(row)
        evaluations.append({"snapshot_steps": 100 * count, "tasks": tasks})
    for name, lines in (("metrics", rows), ("evaluations", evaluations)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    if 100 * len(scores) == STEPS:
        run_folder.write_json(folder / "summary.json", rows[-1])
    return folder


def write_sweep(folder, settings):
    """For each setting, each seed's scores, or None if it has not begun."""
    entries = []
    for number, (setting, seeds) in enumerate(settings.items()):
        for seed, scores in enumerate(seeds):
            entries.append(Entry(f"variant={number},seed={seed}", setting, seed, STEPS))
            if scores is not None:
                write_run(folder / entries[-1].folder, seed, scores)
    Listing("train", None, None, entries).write(folder)
    return folder
