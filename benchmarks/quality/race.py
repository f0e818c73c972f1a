"""Our presets against morl-baselines.

Its neural agents get ten times our CPU time, and its tabular one gets the same. Each is one process
with one thread, and one runs on each core. `python` has morl/requirements.txt installed.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import sfdist
from benchmarks import exact, measured
from benchmarks.common import ROOT, row, table
from benchmarks.quality.morl import judge
from sfdist.storage.checkpoint import kept_steps

PEERS = ("GPI-LS, tuned", "Envelope, tuned", "GPI-LS", "Envelope", "Tabular")
PRESETS = ("deep-sea-treasure", "fruit-tree")
TIMES_OUR_CPU, SNAPSHOTS = 10, 6


def ours(preset, settings, seed):
    config = sfdist.load_config(preset, *settings)
    keep = f"checkpoint.agent_every_steps={config.total_steps // SNAPSHOTS + 1}"
    with tempfile.TemporaryDirectory() as folder:
        summary = measured.train(
            folder, preset, *settings, "collectors.count=0", f"seed={seed}", keep
        )
        cost, tasks = summary["cost"], [line["task"] for line in exact.own_rows(summary)]
        order = {"env_id": config.env.id, "gamma": config.gamma, "tasks": tasks}
        steps = sorted(kept_steps(Path(folder)))
        scores = [judge.score(sfdist.load(folder, step=at).act, **order) for at in [*steps, None]]
        saved = sorted(path.stat().st_mtime for path in Path(folder).glob("agents/*/manifest.json"))
    # An earlier agent's CPU time is taken to be its share of the wall time.
    shares = [*((at - cost["began"]) / cost["wall_s"] for at in saved), 1]
    curve = [(share * cost["cpu_s"], score) for share, score in zip(shares, scores, strict=True)]
    np.testing.assert_allclose(scores[-1], summary["eval/score"], atol=2e-3)  # as RLlib found it
    return cost | {"curve": curve, "score": scores[-1], "steps": config.total_steps, "order": order}


def peer(python, order, name, seed):
    cpu_s = order["cpu_s"] * (1 if name == "Tabular" else TIMES_OUR_CPU)
    done = subprocess.run(
        [python, ROOT / "benchmarks/quality/morl/contender.py"],
        input=json.dumps(order | {"agent": name, "cpu_s": cpu_s, "seed": seed}),
        env=measured.ONE_THREAD,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def median(runs, key):
    return np.median([run[key] for run in runs])


def report(preset, name, runs, axes):
    row(
        preset,
        name,
        f"{median(runs, 'score'):.1%}",
        ", ".join(f"{run['score']:.1%}" for run in runs),
        *(f"{median(runs, key):,.0f}" for key in ("cpu_s", "wall_s", "steps")),
        f"{median(runs, 'peak_bytes') / 1e9:.1f} GB",
    )
    times = [at for at, _ in max((run["curve"] for run in runs), key=len)]
    scores = np.median([np.interp(times, *np.transpose(run["curve"])) for run in runs], axis=0)
    axes.plot(times, scores, marker=".", label=name, linewidth=3 if name == "sfdist" else 1.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("figure", nargs="?")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--presets", nargs="+", default=PRESETS, choices=PRESETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--untuned-seeds", type=int, help="fewer, for the peers at their defaults")
    parser.add_argument("--set", nargs="+", default=[], help="settings for our runs")
    asked = parser.parse_args()

    figure, seeds = Figure(figsize=(10, 3.8), layout="constrained"), range(asked.seeds)
    counts = dict.fromkeys(("GPI-LS", "Envelope"), asked.untuned_seeds)
    panels = figure.subplots(1, len(asked.presets), squeeze=False)[0]
    table("Environment", "Agent", "Median", "Seeds", "CPU s", "Wall s", "Steps", "Peak memory")
    with ThreadPoolExecutor(psutil.cpu_count()) as pool:
        for preset, axes in zip(asked.presets, panels, strict=True):
            runs = list(pool.map(partial(ours, preset, asked.set), seeds))
            report(preset, "sfdist", runs, axes)
            order = runs[0]["order"] | {"cpu_s": median(runs, "cpu_s")}
            races = {
                name: pool.map(partial(peer, asked.python, order, name), seeds[: counts.get(name)])
                for name in asked.peers
            }
            for name, runs in races.items():
                report(preset, name, list(runs), axes)
            axes.set(title=preset, xlabel="CPU seconds", xscale="log")
            axes.set_ylim(max(axes.get_ylim()[0], 0), 1.02)
            axes.axhline(0.99, color="grey", linestyle=":", zorder=0)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].set_ylabel("Share of the optimum")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    if asked.figure:
        figure.savefig(asked.figure, dpi=110)


if __name__ == "__main__":
    main()
