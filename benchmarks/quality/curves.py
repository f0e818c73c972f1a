"""The curves of a healthy run on the mountain car, and of three that each change one key."""

import tempfile

from benchmarks import measured
from benchmarks.common import metrics, parser
from benchmarks.results import Table

HEALTHY = "env.id=mo-mountaincar-v0", "gamma=0.99", "tasks.kind=simplex", "total_steps=200_000"
TESTED = "evaluation.tasks=[[1, 0, 0]]", "evaluation.every_steps=10_000", "wandb.video=false"
SHOWN = (
    "eval/undiscounted_return",
    "collect/episode_length",
    "learner/vector_loss",
    "eval/value_gap",
)
CHANGES = None, "gamma=0.9", "tasks.kind=sphere", "learner.learning_rate=0.4"

words = parser(__doc__)
words.add_argument("--set", nargs="+", default=[], metavar="key=value")
asked, table = words.parse_args(), Table("curves", "Run", "Final return")
for change in CHANGES:
    with tempfile.TemporaryDirectory() as run_dir:
        settings = *HEALTHY, *TESTED, "collectors.count=0", *filter(None, [change]), *asked.set
        summary, lines = measured.train(run_dir, "", *settings), metrics(run_dir)
    curves = {
        name: [[line["env_steps"], float(f"{line[name]:.3g}")] for line in lines if name in line]
        for name in SHOWN
    }
    table.row(f"`{change}`" if change else "Healthy", f"{summary[SHOWN[0]]:.0f}", curves=curves)
