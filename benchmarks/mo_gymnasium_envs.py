"""A short run on every environment of MO-Gymnasium, to see that each trains or is refused."""

import sys
import tempfile

import gymnasium as gym
import mo_gymnasium
from common import row, run, table

SHORT = (
    "total_steps=3000",
    "collectors.count=0",
    "tasks.kind=simplex",
    "replay.samples_per_insert=2",
)
SHORT += ("evaluation.num_tasks=2", "evaluation.episodes=1")
registered = [
    name for name, spec in gym.registry.items() if mo_gymnasium.__name__ in str(spec.entry_point)
]

table("Environment", "Outcome")
for name in sys.argv[1:] or registered:
    with tempfile.TemporaryDirectory() as run_dir:
        try:
            summary, seconds = run("train", run_dir, f"env.id={name}", *SHORT)
            row(name, f"{summary['env_steps']} steps in {seconds:.0f} s")
        except RuntimeError as error:
            row(name, str(error)[:110])
