"""Unfinished runs that a release wrote, and the weights that they resume to.

After a deliberate change to learning, record those weights again from this folder:

    PYTHONPATH=../../examples python released.py

The runs themselves, and what their agents answer, never change.
"""

import safetensors.numpy
import torch
from runs import ROOT

import sfdist
from sfdist.training.plan import Plan
from sfdist.training.saved_run import SavedRun

UNFINISHED = sorted(ROOT.glob("tests/fixtures/format-2-unfinished/*"))
RESUMED = "resumed.safetensors"


def resumed_weights(run_dir):
    """After 20 more updates, in two blocks, on the run's own replay."""
    config = sfdist.load_config(run_dir / "config.yaml")
    plan = Plan.check(config, SavedRun.latest(run_dir))
    learner, shards = plan.learner("cpu"), [plan.shard(i) for i in range(config.replay.shards)]
    for shard in (shards[0], shards[-1]):
        learner.train(shard.sample(10 * config.learner.batch_size))
    return learner.model.weights()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for folder in UNFINISHED:
        safetensors.numpy.save_file(resumed_weights(folder), folder / RESUMED)
