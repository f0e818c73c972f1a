"""What Ray adds. Each rate is over the second half of a run, with no evaluation during it."""

import tempfile

import numpy as np

from benchmarks.common import metrics, parser, run
from benchmarks.results import Table

QUIET = "evaluation.every_steps=1e9", "evaluation.num_tasks=1", "evaluation.episodes=1"


def second_half(steps, *settings):
    """The steps a second, and the share of the learner's time in each state."""
    with tempfile.TemporaryDirectory() as run_dir:
        length = f"total_steps={int(SHARE * steps)}"
        run("train", run_dir, length, *QUIET, *settings)
        lines = [line for line in metrics(run_dir) if "learner_time/update" in line]
    lines = [line for line in lines if line["env_steps"] >= SHARE * steps / 2]
    seconds = np.diff([line["wall_s"] for line in lines])
    shares = {
        state: np.average([line[f"learner_time/{state}"] for line in lines[1:]], weights=seconds)
        for state in ("update", "data", "idle")
    }
    times, steps = ([line[key] for line in lines] for key in ("wall_s", "env_steps"))
    return np.polyfit(times, steps, 1)[0], shares  # a slope, as rollouts arrive in bursts


def waiting():
    _, shares = second_half(150_000)
    table.row(
        "The default learner waits for data", f"{shares['data'] + shares['idle']:.1%} of its time"
    )


def cores():
    """The replay ratio is set so that collecting and learning cost the same in one process."""
    _, shares = second_half(60_000, "collectors.count=0", "replay.samples_per_insert=4")
    balanced = f"replay.samples_per_insert={4 * shares['idle'] / (1 - shares['idle']):.2f}"
    one, shares = second_half(250_000, "collectors.count=0", balanced)
    two, _ = second_half(400_000, balanced)
    setting = f"Ray on two cores over one process, which spent {shares['idle']:.0%} collecting"
    table.row(setting, f"{two:,.0f} / {one:,.0f} steps/s = {two / one:.2f}")


def collectors():
    slow = "env.id=benchmarks.envs:Synthetic-v0", "env.kwargs.sleep_s=0.005", "collectors.cpus=0"
    light = "network.hidden=[64, 64]", "replay.samples_per_insert=1"
    one, _ = second_half(6000, *slow, *light)
    many, _ = second_half(200_000, *slow, *light, "collectors.count=16")
    table.row(
        "16 collectors over one, at 5 ms a step", f"{many:,.0f} / {one:,.0f} = {many / one:.1f}"
    )


asked = parser(__doc__, waiting, cores, collectors, has_tiny=True).parse_args()
SHARE = 0.05 if asked.tiny else 1
for part in asked.parts:
    table = Table(f"scaling-{part.__name__}", "Measure", "Result")
    part()
