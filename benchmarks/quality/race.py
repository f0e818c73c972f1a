"""Our presets against morl-baselines, each as one process with one thread.

peers  its neural agents, for ten times our CPU time. This takes an hour
race   ours, and its tabular agent for our time, beside the saved figures of `peers`

PEER_PYTHON names a Python that has morl/requirements.txt installed.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import sfdist
from benchmarks import exact, measured, results
from benchmarks.common import ROOT, parser
from benchmarks.quality.morl import judge
from benchmarks.results import Table, listed
from sfdist.storage.checkpoint import kept_steps

NEURAL = "GPI-LS, tuned", "Envelope, tuned", "GPI-LS", "Envelope"
YARDSTICK = "Envelope, tuned"  # its steps all cost the same
HEADINGS = "Agent", "Score", "Of each seed", "CPU s", "Steps", "Peak memory"
TIMES_OUR_CPU, SNAPSHOTS = 10, 6
SHARES_JUDGED = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def ours(preset, settings, seed):
    settings = *settings, "collectors.count=0", f"seed={seed}"
    config = sfdist.load_config(preset, *settings)
    keep = f"checkpoint.agent_every_steps={config.total_steps // SNAPSHOTS + 1}"
    with tempfile.TemporaryDirectory() as folder:
        summary = measured.train(folder, preset, *settings, keep)
        cost, tasks = summary["cost"], [line["task"] for line in exact.own_rows(summary)]
        test = {"env_id": config.env.id, "gamma": config.gamma, "tasks": tasks}
        steps = sorted(kept_steps(Path(folder)))
        agents = (sfdist.load(folder, step=at) for at in [*steps, None])
        scores = [judge.score(agent.act, **test) for agent in agents]
        saved = sorted(path.stat().st_mtime for path in Path(folder).glob("agents/*/manifest.json"))
    # An earlier agent's CPU time is taken to be its share of the wall time.
    times = [
        *((at - cost["began"]) / cost["wall_s"] * cost["cpu_s"] for at in saved),
        cost["cpu_s"],
    ]
    curve = list(zip(times, [*steps, config.total_steps], scores, strict=True))
    np.testing.assert_allclose(scores[-1], summary["eval/score"], atol=2e-3)
    return cost | {"curve": curve, "score": scores[-1], "steps": config.total_steps, "test": test}


def peer(name, test, cpu_s, seed):
    order = {"agent": name, "test": test, "cpu_s": cpu_s, "seed": seed}
    text = json.dumps(order | {"shares_judged": SHARES_JUDGED})
    words = [os.environ["PEER_PYTHON"], ROOT / "benchmarks/quality/morl/contender.py"]
    done = subprocess.run(
        words, input=text, env=measured.ONE_THREAD, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def median(runs, key):
    return np.median([run[key] for run in runs])


def report(table, name, runs):
    """A curve is the median of the seeds at each judging, so it ends at the table's figures."""
    judgings = min(len(run["curve"]) for run in runs)
    table.row(
        name,
        f"{median(runs, 'score'):.1%}",
        listed((run["score"] for run in runs), ".1%"),
        *(f"{median(runs, key):,.0f}" for key in ("cpu_s", "steps")),
        f"{median(runs, 'peak_bytes') / 1e9:.1f} GB",
        curve=np.median([run["curve"][-judgings:] for run in runs], axis=0).round(4).tolist(),
    )


def peers(asked, preset):
    table, own = Table(f"peers-{preset}", *HEADINGS, seeds=asked.seeds), ours(preset, asked.set, 0)
    for name in NEURAL:
        cpu_s = TIMES_OUR_CPU * own["cpu_s"]
        report(table, name, [peer(name, own["test"], cpu_s, seed) for seed in asked.seeds])


def race(asked, preset):
    table = Table(f"race-{preset}", *HEADINGS, seeds=asked.seeds)
    report(table, "sfdist", runs := [ours(preset, asked.set, seed) for seed in asked.seeds])
    test, cpu_s = runs[0]["test"], median(runs, "cpu_s")
    report(table, "Tabular", [peer("Tabular", test, cpu_s, seed) for seed in asked.seeds])
    saved = results.read(f"peers-{preset}")
    rows = {row["cells"][0]: row for row in saved["rows"]}
    seconds, steps, _ = np.transpose(rows[YARDSTICK]["curve"])
    here = peer(YARDSTICK, test, 2 * cpu_s, 0)
    scale = here["cpu_s"] / np.interp(here["steps"], steps, seconds)
    for name, row in rows.items():
        cells, curve = row["cells"][1:], np.multiply(row["curve"], [scale, 1, 1])
        cells[2] = f"{curve[-1, 0]:,.0f}"
        table.row(f"{name}, at `{saved['commit']}`", *cells, curve=curve.round(4).tolist())


if __name__ == "__main__":
    words = parser(__doc__, peers, race)
    words.add_argument("--presets", nargs="+", default=["deep-sea-treasure", "fruit-tree"])
    words.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    words.add_argument("--set", nargs="+", default=[], help="settings for our runs")
    asked = words.parse_args()
    for part in asked.parts:
        for preset in asked.presets:
            part(asked, preset)
