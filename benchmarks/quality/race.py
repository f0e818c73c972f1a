"""Our presets against morl-baselines.

Its neural agents get ten times our CPU time, and its tabular one gets the same. Each is one process
with one thread, and one runs on each core. `python` has morl/requirements.txt installed.
"""

import hashlib
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from matplotlib.figure import Figure

import sfdist
from benchmarks import exact, measured
from benchmarks.common import ROOT, parser, row, table
from benchmarks.quality.morl import judge
from sfdist.storage.checkpoint import kept_steps


class Course(NamedTuple):
    peers: tuple[str, ...]
    judge: str  # a function of judge.py, and the metric of ours that it should agree with
    act: str  # the method of our agent that it calls
    tolerance: float  # of that agreement
    label: str
    style: str
    settings: tuple[str, ...] = ()


SMALL = Course(
    ("GPI-LS, tuned", "Envelope, tuned", "GPI-LS", "Envelope", "Tabular"),
    *("score", "act", 2e-3, "Share of the optimum", ".1%"),
)
CHEETAH = Course(
    ("Continuous GPI-LS", "CAPQL"),
    *("expected_utility", "act_batch", 25, "Expected utility", ".0f"),  # its starts are random
    ("total_steps=110_000", "network.hidden=[128, 128]", "evaluation.episodes=1"),
)
COURSES = {"deep-sea-treasure": SMALL, "fruit-tree": SMALL, "half-cheetah": CHEETAH}
TIMES_OUR_CPU, SNAPSHOTS = 10, 6
SHARES_JUDGED = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def ours(preset, settings, seed):
    course = COURSES[preset]
    settings = *course.settings, *settings, "collectors.count=0", f"seed={seed}"
    config = sfdist.load_config(preset, *settings)
    keep = f"checkpoint.agent_every_steps={config.total_steps // SNAPSHOTS + 1}"
    with tempfile.TemporaryDirectory() as folder:
        summary = measured.train(folder, preset, *settings, keep)
        cost, tasks = summary["cost"], [line["task"] for line in exact.own_rows(summary)]
        test = {"env_id": config.env.id, "gamma": config.gamma, "tasks": tasks}
        steps = sorted(kept_steps(Path(folder)))
        agents = (sfdist.load(folder, step=at) for at in [*steps, None])
        scores = [getattr(judge, course.judge)(getattr(a, course.act), **test) for a in agents]
        saved = sorted(path.stat().st_mtime for path in Path(folder).glob("agents/*/manifest.json"))
    # An earlier agent's CPU time is taken to be its share of the wall time.
    times = [
        *((at - cost["began"]) / cost["wall_s"] * cost["cpu_s"] for at in saved),
        cost["cpu_s"],
    ]
    curve = list(zip(times, [*steps, config.total_steps], scores, strict=True))
    np.testing.assert_allclose(scores[-1], summary[f"eval/{course.judge}"], atol=course.tolerance)
    return cost | {"curve": curve, "score": scores[-1], "steps": config.total_steps, "test": test}


def peer(python, kept, order, seed):
    """`order` is for contender.py. A result in the folder `kept` is not measured again."""
    text = json.dumps({"shares_judged": SHARES_JUDGED, "seed": seed} | order, sort_keys=True)
    script = ROOT / "benchmarks/quality/morl/contender.py"
    path = Path(kept, hashlib.sha256(text.encode() + script.read_bytes()).hexdigest() + ".json")
    if not path.exists():
        words = [python, script]
        done = subprocess.run(
            words, input=text, env=measured.ONE_THREAD, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        path.write_text(done.stdout.splitlines()[-1])
    return json.loads(path.read_text())


def median(runs, key):
    return np.median([run[key] for run in runs])


def report(preset, name, runs, panels):
    style = COURSES[preset].style
    row(
        preset,
        name,
        format(median(runs, "score"), style),
        ", ".join(format(run["score"], style) for run in runs),
        *(f"{median(runs, key):,.0f}" for key in ("cpu_s", "wall_s", "steps")),
        f"{median(runs, 'peak_bytes') / 1e9:.1f} GB",
    )
    curves = [np.transpose(run["curve"]) for run in runs]
    for column, axes in enumerate(panels):
        places = max((curve[column] for curve in curves), key=len)
        scores = np.median([np.interp(places, c[column], c[2]) for c in curves], axis=0)
        axes.plot(places, scores, marker=".", label=name, linewidth=3 if name == "sfdist" else 1.2)


def race(asked, pool, preset, panels):
    course, seeds = COURSES[preset], range(asked.seeds)
    runs = list(pool.map(partial(ours, preset, asked.set), seeds))
    report(preset, "sfdist", runs, panels)
    cpu_s, races = asked.budget or median(runs, "cpu_s"), {}
    for name in (name for name in course.peers if name in (asked.peers or course.peers)):
        order = {"agent": name, "judge": course.judge, "test": runs[0]["test"]}
        order["cpu_s"] = cpu_s * (1 if name == "Tabular" else TIMES_OUR_CPU)
        own_seeds = seeds[:1] if name in asked.once else seeds
        races[name] = pool.map(partial(peer, asked.python, asked.keep, order), own_seeds)
    for name, runs in races.items():
        report(preset, name, list(runs), panels)
    for axes, across in zip(panels, ("CPU seconds", "Steps"), strict=True):
        axes.set(title=preset, xlabel=across, xscale="log")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], 0))
        axes.yaxis.set_major_formatter(f"{{x:{course.style}}}")
    panels[0].set_ylabel(course.label)
    panels[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def main():
    words, peers = parser(__doc__), SMALL.peers + CHEETAH.peers
    words.add_argument("python")
    words.add_argument("figure", nargs="?")
    words.add_argument("--peers", nargs="+", choices=peers)
    words.add_argument("--presets", nargs="+", default=COURSES, choices=COURSES)
    words.add_argument("--seeds", type=int, default=3)
    words.add_argument("--once", nargs="+", default=[], choices=peers, help="peers with one seed")
    words.add_argument("--budget", type=float, help="CPU seconds that stand for ours")
    words.add_argument("--keep", default=tempfile.mkdtemp(), help="a folder for peers' results")
    words.add_argument("--set", nargs="+", default=[], help="settings for our runs")
    asked = words.parse_args()

    figure = Figure(figsize=(10, 3.4 * len(asked.presets)), layout="constrained")
    rows = figure.subplots(len(asked.presets), 2, squeeze=False, sharey="row")
    table("Environment", "Agent", "Median", "Seeds", "CPU s", "Wall s", "Steps", "Peak memory")
    with ThreadPoolExecutor(psutil.cpu_count()) as pool:
        for preset, panels in zip(asked.presets, rows, strict=True):
            race(asked, pool, preset, panels)
    if asked.figure:
        figure.savefig(asked.figure, dpi=110)


if __name__ == "__main__":
    main()
