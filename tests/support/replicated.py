"""Learners in processes of their own, joined by gloo, that are all given the same rows."""

import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import runs
import torch
from torch import distributed

from sfdist.base.state import to_bytes
from sfdist.learning.replicas import GroupReplicas, Replicas


def trained(settings, blocks):
    """The weights and metrics after each block, and all else that a checkpoint would hold."""
    plan = runs.plan(*settings)
    size = plan.config.learner.batch_size
    learner = plan.learner(
        "cpu", GroupReplicas(size) if distributed.is_initialized() else Replicas()
    )
    metrics, weights = zip(
        *[(learner.train(block), learner.model.weights()) for block in blocks], strict=True
    )
    state = learner.state_dict() | {"global_rngs": None}
    return weights, metrics, to_bytes(state)


def _join(path, rank, count):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{path}", rank=rank, world_size=count)


@contextlib.contextmanager
def group(folder, count):
    """Yields a function like `trained`, which gives each learner's result."""
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _join, (folder / "store", r, count)))
            for r in range(count)
        ]

        def each_trained(*arguments):
            calls = [pool.submit(trained, *arguments) for pool in pools]
            return [call.result(timeout=120) for call in calls]

        yield each_trained
