"""Learners in processes of their own, joined by gloo, that all hold the same replay."""

import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import learners
import torch
from recorded import CpuRecorder
from torch import distributed

from sfdist.base.state import to_bytes
from sfdist.learning.replicas import GroupReplicas


def trained(settings, blocks, records=False):
    """The weights and metrics after each block of ten updates, and all else that is saved."""
    replicas = GroupReplicas() if distributed.is_initialized() else None
    learner, _ = learners.start(*settings, steps=600, replicas=replicas)
    if records:
        learner.capture_with(recorder := CpuRecorder())
    metrics, weights = zip(
        *[(learner.train(10), learner.model.weights()) for _ in range(blocks)], strict=True
    )
    if records:  # each graph is replayed once to check it
        assert learner.runner.captures
        assert recorder.replays > 3 * recorder.graphs
    return weights, metrics, to_bytes(learner.state_dict())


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
