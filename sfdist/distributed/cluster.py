"""Joining or starting a Ray cluster, and checking that the run can fit on it."""

import contextlib
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from unittest import mock

import ray
from ray._private import services
from ray._private.state import state

from sfdist.config.schema import Config
from sfdist.errors import InputError, SfdistError


@dataclass(frozen=True)
class NodeGroup:
    cpus: float
    gpus: float
    count: float  # the most there can be


def running_address() -> str | None:
    """The job's cluster, or one from `ray start`.

    A cluster that was killed leaves its address behind, and Ray would retry that for minutes.
    """
    if address := os.environ.get("RAY_ADDRESS"):
        return address
    recorded = services.find_bootstrap_address(None)
    return recorded if recorded in services.find_gcs_addresses() else None


@contextlib.contextmanager
def connection() -> Iterator[None]:
    """A running cluster, or else one of this machine for the length of the run."""
    # When all collectors meet the same fault, the driver reports it, once.
    os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")
    if ray.is_initialized():
        yield
        return
    # In this process's group, Ray would be ending while the run saves after a SIGTERM to the group.
    # Its processes still end with this one.
    apart = partial(services.ConsolePopen, process_group=0)
    try:
        with mock.patch.object(services, "ConsolePopen", apart):
            address = running_address() or "local"
            ray.init(address, logging_level=logging.ERROR, include_dashboard=False)
    except ConnectionError as error:
        raise SfdistError(f"cannot reach the Ray cluster: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def possible_nodes() -> list[NodeGroup]:
    """The nodes that an autoscaler may provide, or without one those that are there."""
    autoscaled = getattr(state.get_cluster_config(), "node_group_configs", [])
    groups = [
        NodeGroup(
            group.resources.get("CPU", 0),
            group.resources.get("GPU", 0),
            math.inf if group.max_count < 0 else group.max_count,
        )
        for group in autoscaled
        if group.max_count
    ]
    present = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return groups or [NodeGroup(node.get("CPU", 0), node.get("GPU", 0), 1) for node in present]


def check_fit(config: Config, nodes: list[NodeGroup], resumes: bool = False) -> None:
    """Ray would wait for ever, in silence, for CPUs that never come.

    A run that resumes may have lost nodes, so it makes do with one collector.
    """
    collectors, learner_cpus = config.collectors, config.learner.cpus
    if config.learner.device == "cuda" and not any(node.gpus for node in nodes):
        raise InputError("learner.device: cuda was asked for, but the Ray cluster has no GPU")
    largest = max(node.cpus for node in nodes)
    for key, cpus in (("learner.cpus", learner_cpus), ("collectors.cpus", collectors.cpus)):
        if cpus > largest:
            raise InputError(f"{key}: {cpus:g} CPUs fit on no node; the largest has {largest:g}")
    if not (collectors.count and collectors.cpus):
        return

    def room(cpus: float) -> int:
        return math.floor(cpus / collectors.cpus + 1e-9)

    places = sum(room(node.cpus) * node.count for node in nodes if room(node.cpus))
    places -= min(
        room(n.cpus) - room(n.cpus - learner_cpus) for n in nodes if n.cpus >= learner_cpus
    )
    if (1 if resumes else collectors.count) > places:
        total = sum(node.cpus * node.count for node in nodes if node.cpus)
        raise InputError(
            f"collectors.count={collectors.count} at collectors.cpus={collectors.cpus:g} each, "
            f"with learner.cpus={learner_cpus:g}, reserves "
            f"{collectors.count * collectors.cpus + learner_cpus:g} CPUs. The cluster can have at "
            f"most {total:g} CPUs, with room for {places:g} such collectors. Lower either key, or "
            "set collectors.count=0 to run in one process"
        )


def require_room_for_shards(count: int, shard_bytes: int) -> None:
    needed, memory = count * shard_bytes, ray.cluster_resources().get("memory", math.inf)
    if needed > memory:
        raise InputError(
            f"replay.capacity: {count} shard(s) need {needed / 1e9:,.1f} GB, "
            f"but the cluster has {memory / 1e9:,.1f} GB for actors"
        )


def learner_device(config: Config, nodes: list[NodeGroup]) -> str:
    has_gpu = any(node.gpus for node in nodes)
    return "cuda" if config.learner.device != "cpu" and has_gpu else "cpu"
