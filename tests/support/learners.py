"""Learners that are driven alone, and the settings that give each built-in method."""

import copy

import numpy as np
import pytest
import runs
import stored
import torch

import sfdist
from sfdist.agent.agent import Agent
from sfdist.data.batch import Batch
from sfdist.data.feed import Feed

_NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=_NEEDS_CUDA)]
KIT = "env.id=kit:Kit-v0", "total_steps=800", "evaluation.tasks=[[1, 0]]", "network.hidden=[16, 8]"
BOX, FREE = "env.kwargs.actions=box", ("features.dim=4", "features.warmup_steps=0")
MASKS = "env.kwargs={masked: true, actions: factored}", "env.action_mask=info:legal"
DATA = "data.path={data}", "env.id=null", "evaluation.tasks=null", "total_updates=200"
REFINING = "start_from={source}", "tasks.kind=fixed"
ZERO_SHOT = "fb", "hilp", "laplacian", "td_jepa"
METHODS = {
    "usfa": [],
    "adam": ["learner.optimiser=adam", "tasks.kind=simplex"],
    "bf16": ["learner.precision=bf16"],
    "own tasks": ["tasks.kind=toys:Cone", "tasks.kwargs.width=3"],
    "masks": [*MASKS],
    "pictures": ["env.kwargs.side=18"],
    "stack": ["network.memory=stack"],
    "gru": ["network.memory=gru", "network.memory_steps=8"],
    "actor": [BOX],
    "actor on floats": ["env.id=sfdist/LinearQuadratic-v0", "evaluation.tasks=null"],
    "actor with gru": [BOX, "network.memory=gru", "network.memory_steps=8"],
    **{kind: [f"features.kind={kind}"] for kind in ("reward", "model")},
    "frozen model": ["features.kind=model", "features.freeze_after_steps=40"],
    **{kind: [f"features.kind={kind}", *FREE] for kind in (*ZERO_SHOT, "random")},
    **{f"{kind} with actor": [f"features.kind={kind}", *FREE, BOX] for kind in ZERO_SHOT},
    "td_jepa with gru": ["features.kind=td_jepa", *FREE, "network.memory=gru"],
    "rnd": ["collectors.explore=rnd", *MASKS],
    "rnd with actor": ["collectors.explore=rnd", BOX],
    "fb with masks": ["features.kind=fb", *FREE, *MASKS],
    "support": [*DATA, "features.kind=random", *FREE],
    "support of a box": [*DATA, "features.kind=random", *FREE],
    **{name: [f"baseline={name}"] for name in ("uvfa", "printed", "per_task")},
    **{name: [f"baseline={name}"] for name in ("best_at_start", "test_task")},
    "uvfa with actor": ["baseline=uvfa", BOX],
    "refinement": ["features.kind=fb", *FREE, *MASKS, *REFINING],
    "refinement with actor": ["features.kind=hilp", *FREE, BOX, *REFINING],
}


def settings_of(name, folder):
    """With a data set or a run in the folder, if the case needs one."""
    path, source = folder / "steps.npz", folder / "source"
    if REFINING[0] in METHODS[name]:
        own = METHODS[name][: -len(REFINING)]
        sfdist.train(runs.small(*KIT, *own, "total_steps=100", f"run_dir={source}"))
        return [*KIT, *own, f"start_from={source}", *REFINING[1:]]
    if DATA[0] in METHODS[name]:
        arrays = stored.d4rl_arrays(stored.episodes([40] * 21))
        if "box" in name:
            arrays["actions"] = np.random.default_rng(0).normal(size=(len(arrays["actions"]), 2))
        stored.write_flat(path, arrays)
    return [*KIT, *(each.replace("{data}", str(path)) for each in METHODS[name])]


def start(*settings, steps=500, device="cpu", replicas=None):
    """A learner, and its replay with so many steps of a random policy."""
    plan = runs.plan(*settings)
    replay = plan.shard(0, device)
    if not plan.data:
        replay.add(plan.collector(0).collect(steps)[0])
    return plan.learner(replay, device, replicas), replay


def trained(*settings):
    """The agent after all of a run's updates, on its data set or on so many random steps."""
    config = runs.small(*settings)
    learner, _ = start(*settings, steps=config.total_steps)
    while left := learner.method.schedule.total_updates - learner.updates:
        learner.train(min(left, 32))
    return agent_of(learner)


def fed(plan):
    """A learner, and a function that makes it take one update on a batch."""
    feed = Feed("cpu")
    learner = plan.learner(feed)

    def update(batch):
        feed.put(Batch.concatenate([batch, batch]))  # the first is for the encoders' moments
        return learner.train(1)

    return learner, update


def agent_of(learner):
    return Agent(copy.deepcopy(learner.model).cpu().eval(), 0)
