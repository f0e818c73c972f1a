"""The learner and the shards write checkpoints themselves, so each node must see `run_dir`."""

import secrets
import socket
from functools import partial
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sfdist.distributed.calls import Calls
from sfdist.distributed.faults import Patience
from sfdist.errors import InputError


def require_visible(run_dir: Path, patience: Patience) -> None:
    """Each other node makes a file there, which this one must then find.

    A folder of the same name on a node's own disk would pass a test of its existence.
    """
    here, calls = ray.get_runtime_context().get_node_id(), Calls(patience)
    for node in ray.nodes():
        if node["Alive"] and node["NodeID"] != here:
            place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            task = ray.remote(_leave_mark).options(num_cpus=0, scheduling_strategy=place)
            mark = run_dir / f".seen-{secrets.token_hex(4)}"
            what = f"looking for run_dir on {node['NodeManagerAddress']}"
            calls.expect(task.remote(mark), what, patience.start_s, partial(_find_mark, mark))
    calls.settle_all()


def _leave_mark(mark: Path) -> str:
    try:
        mark.touch()
    except OSError as error:
        return f"{socket.gethostname()} ({error.strerror})"
    return socket.gethostname()


def _find_mark(mark: Path, node: str) -> None:
    try:
        mark.unlink()
    except FileNotFoundError:
        raise InputError(
            f"run_dir: node {node} cannot see or write to {mark.parent}. Checkpoints are written "
            "from any node, so choose a folder on storage that all of them mount at the same path"
        ) from None
