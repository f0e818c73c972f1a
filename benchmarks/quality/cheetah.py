"""The cheetah under MORL-FB's protocol, on Ray with a GPU. The time includes the evaluation."""

import tempfile

from benchmarks import measured
from benchmarks.common import parser
from benchmarks.results import Table

words = parser(__doc__)
words.add_argument("--seeds", nargs="+", type=int, default=[6, 7, 8])
words.add_argument("--set", nargs="+", default=[], metavar="key=value")
asked = words.parse_args()
table = Table("half-cheetah-gpu", "Seed", "Mean return", "Minutes", seeds=asked.seeds)
for seed in asked.seeds:
    with tempfile.TemporaryDirectory() as folder:
        settings = f"seed={seed}", "learner.device=cuda", "wandb.video=false", *asked.set
        run = measured.train(folder, "half-cheetah-gpu", *settings)
    minutes = run["cost"]["wall_s"] / 60
    table.row(seed, f"{run['eval/undiscounted_return']:,.0f}", f"{minutes:.1f}")
