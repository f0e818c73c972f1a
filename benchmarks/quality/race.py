"""Our presets against morl-baselines.

Its neural agents get ten times our CPU time, and its tabular one gets the same. Each is one process
with one thread. `python` has morl/requirements.txt installed.
"""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sfdist
from benchmarks import exact, measured
from benchmarks.common import ROOT, parser
from benchmarks.quality.morl import judge
from benchmarks.results import Table, listed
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
    *("score", "act", 2e-3, "Score", ".1%"),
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


def peer(python, order, seed):
    """`order` is for contender.py."""
    text = json.dumps({"shares_judged": SHARES_JUDGED, "seed": seed} | order)
    words = [python, ROOT / "benchmarks/quality/morl/contender.py"]
    done = subprocess.run(
        words, input=text, env=measured.ONE_THREAD, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def median(runs, key):
    return np.median([run[key] for run in runs])


def report(table, preset, name, runs):
    """A curve is the median of the seeds at each judging, so it ends at the table's figures."""
    style, judgings = COURSES[preset].style, min(len(run["curve"]) for run in runs)
    table.row(
        name,
        format(median(runs, "score"), style),
        listed((run["score"] for run in runs), style),
        *(f"{median(runs, key):,.0f}" for key in ("cpu_s", "steps")),
        f"{median(runs, 'peak_bytes') / 1e9:.1f} GB",
        curve=np.median([run["curve"][-judgings:] for run in runs], axis=0).round(4).tolist(),
    )


def race(asked, pool, preset):
    course, seeds = COURSES[preset], range(asked.seeds)
    headings = "Agent", course.label, "Of each seed", "CPU s", "Steps", "Peak memory"
    table = Table(f"race-{preset}", *headings, seeds=seeds)
    runs = list(pool.map(partial(ours, preset, asked.set), seeds))
    report(table, preset, "sfdist", runs)
    cpu_s, races = asked.budget or median(runs, "cpu_s"), {}
    for name in (name for name in course.peers if name in (asked.peers or course.peers)):
        order = {"agent": name, "judge": course.judge, "test": runs[0]["test"]}
        order["cpu_s"] = cpu_s * (1 if name == "Tabular" else TIMES_OUR_CPU)
        own_seeds = seeds[:1] if name in asked.once else seeds
        races[name] = pool.map(partial(peer, asked.python, order), own_seeds)
    for name, runs in races.items():
        report(table, preset, name, list(runs))


def main():
    words, peers = parser(__doc__), SMALL.peers + CHEETAH.peers
    words.add_argument("python")
    words.add_argument("--peers", nargs="+", choices=peers)
    words.add_argument("--presets", nargs="+", default=COURSES, choices=COURSES)
    words.add_argument("--seeds", type=int, default=3)
    words.add_argument("--once", nargs="+", default=[], choices=peers, help="peers with one seed")
    words.add_argument("--budget", type=float, help="CPU seconds that stand for ours")
    words.add_argument("--at-once", type=int, default=1, help="runs, each on a core")
    words.add_argument("--set", nargs="+", default=[], help="settings for our runs")
    asked = words.parse_args()
    with ThreadPoolExecutor(asked.at_once) as pool:
        for preset in asked.presets:
            race(asked, pool, preset)


if __name__ == "__main__":
    main()
