"""Every built-in method on the CPU and on a GPU: its updates a second, and two checks.

One check trains two learners from one seed, with graphs and without, and compares their weights.
The other saves a learner on each device, and goes on with it on the other. Without a GPU, only the
CPU is timed, and it resumes on the CPU. It starts no Ray, and exits with 1 if a check fails.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import sfdist
from benchmarks.common import parser
from benchmarks.results import Table
from sfdist.learning.capture import Eager
from sfdist.training.pacing import MOST_UPDATES_IN_BLOCK
from sfdist.training.plan import Plan
from sfdist.training.resources import why_no_gpu
from sfdist.training.saved_run import Progress, SavedRun
from sfdist.training.saving import Saver
from sfdist.training.trainer import ReplayTrainer

STEPS, FIRST_UPDATE = 2048, 100  # by then an actor has begun to learn
MOST_GAP = 0.1  # of how far the weights have moved, as sums on a GPU come in no fixed order
LQR = "env.id=sfdist/LinearQuadratic-v0", "tasks.kind=simplex"
GRID = "env.id=sfdist/FourRoomsGrid-v0", "features.warmup_steps=0"
WALKER_SIZED = {  # 24 observed numbers and 6 entries of an action
    "transition": (0.9 * np.eye(24)).tolist(),
    "control": np.eye(24, 6).tolist(),
    "state_costs": [np.eye(24).tolist()],
    "action_costs": [np.eye(6).tolist()],
}
PUBLISHED = "network.hidden=[1024, 1024]", "learner.batch_size=1024", "features.dim=100"
KINDS = "fb", "hilp", "laplacian", "td_jepa", "random"
METHODS = {
    "USFA on four-room": [],
    "With a stack": ["network.memory=stack"],
    "With a GRU": ["network.memory=gru"],
    "On a data set": ["data.path={data}", "env.id=four-room-v0"],
    "Actor and critics": [*LQR],
    **{f"`{k}`": [f"features.kind={k}", "features.warmup_steps=0"] for k in ("reward", "model")},
    **{f"`{k}`": [f"features.kind={k}", *GRID] for k in KINDS},
    "With `rnd`": ["collectors.explore=rnd"],
    "`fb` with an actor": ["features.kind=fb", *LQR],
    "`fb` at the published size": [
        *("features.kind=fb", *LQR, f"env.kwargs={WALKER_SIZED}", *PUBLISHED)
    ],
    **{f"`{name}`": [f"baseline={name}"] for name in ("printed", "uvfa", "per_task")},
    **{f"`{name}`": [f"baseline={name}"] for name in ("best_at_start", "test_task")},
    "`uvfa` with an actor": ["baseline=uvfa", *LQR],
}


def write_data(path):
    rows = Plan.check(sfdist.load_config()).collector(0).collect(STEPS)[0].transitions
    np.savez(
        path,
        observations=rows.obs["leaf0"],
        actions=rows.action,
        rewards=rows.cumulants,
        next_observations=rows.next_obs["leaf0"],
        terminals=rows.terminated,
        timeouts=rows.truncated & ~rows.terminated,
    )


def started(plan, rollout, device):
    trainer = ReplayTrainer(plan, device)
    if rollout:
        trainer.add(rollout)
    trainer.learner.updates = FIRST_UPDATE
    return trainer


def updates_a_second(trainer, seconds):
    """A block ends by reading its metrics, so the GPU has finished by then.

    Blocks are as in a long run, unless an update is so slow that their own cost does not show.
    """
    longest = MOST_UPDATES_IN_BLOCK if trainer.learner.runner.captures else 32
    block = longest if trainer.train(4).seconds["update"] < seconds / 2 else 4
    trainer.train(block)
    began, updates = time.perf_counter(), 0
    while (taken := time.perf_counter() - began) < seconds:
        updates += trainer.train(block).updates
    return f"{updates / taken:,.1f}"


def gap_after_training(captured, eager):
    """Between their weights, as a share of how far those have moved. SOAP's bases stay still."""

    def weights(trainer):
        return torch.cat([each.detach().flatten() for each in trainer.learner.model.parameters()])

    before = weights(eager)
    for trainer in (captured, eager):
        trainer.train(32)
    return float((weights(captured) - weights(eager)).norm() / (weights(eager) - before).norm())


def resumed(plan, trainer, device):
    """The trainer as a checkpoint brings it to this device, or None if it came back changed."""
    with tempfile.TemporaryDirectory() as folder:
        progress = Progress(updates=trainer.learner.updates)
        with Saver(plan, Path(folder), lambda _: None).saving(progress) as draft:
            trainer.save(draft, progress.clock)
        other = ReplayTrainer(Plan.check(plan.config, SavedRun.latest(Path(folder))), device)
    try:
        np.testing.assert_equal(*map(everything, (other, trainer)))
    except AssertionError:
        return None
    other.train(2)  # this raises if a loss is not finite
    return other


def everything(trainer):
    rows = trainer.replay.peek(100, np.random.default_rng(0))
    return trainer.learner.state_dict(), trainer.learner.model.weights(), vars(rows)


def on_the_cpu(plan, rollout, seconds):
    trainer = started(plan, rollout, "cpu")
    rate = updates_a_second(trainer, seconds)
    resumes = resumed(plan, trainer, "cpu") is not None
    return [rate, "", "", "", "yes" if resumes else "no"], resumes


def on_both(plan, rollout, seconds):
    captured, eager = (started(plan, rollout, "cuda") for _ in range(2))
    eager.learner.runner = Eager()
    gap = gap_after_training(captured, eager)
    rates = [updates_a_second(each, seconds) for each in (eager, captured)]
    is_captured = captured.learner.runner.captures
    on_cpu = resumed(plan, captured, "cpu")
    resumes = bool(on_cpu and resumed(plan, on_cpu, "cuda"))
    cells = [updates_a_second(on_cpu or started(plan, rollout, "cpu"), seconds), *rates]
    cells += [f"{gap:.1e}" if is_captured else "not captured", "yes" if resumes else "no"]
    return cells, resumes and is_captured and gap < MOST_GAP


def main():
    words = parser(__doc__, has_tiny=True)
    words.add_argument("--only", nargs="+", default=[], help="the methods whose names hold these")
    asked, obstacle = words.parse_args(), why_no_gpu()
    print(f"No GPU, as {obstacle}." if obstacle else f"On {torch.cuda.get_device_name()}.")
    names = [name for name in METHODS if not asked.only or any(o in name for o in asked.only)]
    torch.set_num_threads(1)
    headings = "On one CPU core", "On a GPU, eagerly", "Captured", "Graph against eager", "Resumes"
    table, failed = Table("device", "Method", *headings), []
    with tempfile.TemporaryDirectory() as folder:
        write_data(data := f"{folder}/steps.npz")
        for name in names[:2] if asked.tiny else names:
            settings = (each.replace("{data}", data) for each in METHODS[name])
            plan = Plan.check(sfdist.load_config(None, "replay.capacity=1e5", *settings))
            rollout = None if plan.data else plan.collector(0).collect(STEPS)[0]
            measure = on_the_cpu if obstacle else on_both
            cells, has_passed = measure(plan, rollout, seconds=0.1 if asked.tiny else 0.7)
            table.row(name, *cells)
            failed += [] if has_passed else [name]
    if failed:
        sys.exit(f"A check failed for {', '.join(failed)}.")


if __name__ == "__main__":
    main()
