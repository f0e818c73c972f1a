"""Joining or starting a Ray cluster, and finding room on it for a run or for tasks."""

import contextlib
import logging
import math
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray._private import services, state
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from sfdist.base.errors import InputError, SfdistError
from sfdist.base.paths import Location
from sfdist.base.s3_client import Access
from sfdist.config.schema import Config
from sfdist.distributed.autoscaler import has_autoscaler
from sfdist.distributed.calls import Calls, Timeouts
from sfdist.storage import run_folder
from sfdist.tracking.console import say
from sfdist.training.resources import why_no_gpu

_QUIET_WAIT_S = 5
Outcome = TypeVar("Outcome")

_MOST_IN_FLIGHT = 64
_TIMEOUT_S = 3600


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float


def running_address() -> str | None:
    """The job's cluster, or one from `ray start`.

    A cluster that was killed leaves its address behind, and Ray would retry that for minutes.
    """
    address = os.environ.get("RAY_ADDRESS", "")
    if address and not address.startswith(("http://", "https://")):
        return address
    recorded = services.find_bootstrap_address(None)
    running = recorded if recorded in services.find_gcs_addresses() else None
    # `ray job submit` takes the job server's address, which `ray.init` refuses.
    own_names = (
        "localhost",
        "127.0.0.1",
        "::1",
        socket.gethostname(),
        str(running).rpartition(":")[0],
    )
    if address and not (running and urlsplit(address).hostname in own_names):
        raise InputError(
            f"RAY_ADDRESS={address} is not the job server of a cluster that runs on this machine. "
            "Submit the run with `ray job submit`, or unset it to start a cluster here"
        )
    return running


def is_to_be_started() -> bool:
    return not (ray.is_initialized() or running_address())


@contextlib.contextmanager
def connection() -> Iterator[None]:
    """A running cluster, or else one of this machine for the length of the run."""
    # When all collectors meet the same fault, the driver reports it, once.
    os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")
    if ray.is_initialized():
        yield
        return
    try:
        with mock.patch.object(services, "ConsolePopen", _in_a_group_of_their_own()):
            address = running_address() or "local"
            ray.init(address, logging_level=logging.ERROR, include_dashboard=False)
    except ConnectionError as error:
        raise SfdistError(f"cannot reach the Ray cluster: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _in_a_group_of_their_own() -> Callable[..., Any]:
    """In this process's, Ray would be ending while the run saves after a SIGTERM to the group.

    They still end with this process. On macOS the first of them sees to that, by ending its group.
    """
    start, started = services.ConsolePopen, list[Any]()

    def start_apart(*arguments: Any, **more: Any) -> Any:
        started.append(start(*arguments, **more, process_group=started[0].pid if started else 0))
        return started[-1]

    return start_apart


def present_nodes() -> list[Node]:
    present = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Node(node.get("CPU", 0), node.get("GPU", 0)) for node in present]


def free_cpus() -> list[float]:
    """Of each node."""
    return [free.get("CPU", 0) for free in state.available_resources_per_node().values()]


def has_cpus() -> bool:
    """A cluster of a head alone may have none to reserve."""
    return any(node.cpus >= 1 for node in present_nodes()) or has_autoscaler()


def require_fit(config: Config, resumes: bool = False) -> None:
    """Under an autoscaler nothing is refused, and a run waits for its nodes."""
    try:
        check_fit(config, present_nodes(), resumes)
    except InputError:
        if not has_autoscaler():
            raise


def check_fit(config: Config, nodes: list[Node], resumes: bool = False) -> None:
    """Ray would wait for ever, in silence, for CPUs that never come.

    A run that resumes may have lost nodes, so it makes do with one collector.
    """
    collectors, learner = config.collectors, config.learner
    if learner.device == "cuda" and (gpus := sum(node.gpus for node in nodes)) < learner.count:
        have = f"{gpus:g} GPU(s) for {learner.count} learners" if gpus else "no GPU"
        raise InputError(f"learner.device: cuda was asked for, but the Ray cluster has {have}")
    free, total = [node.cpus for node in nodes], sum(node.cpus for node in nodes)
    needs = {"learner.cpus": learner.cpus}
    needs |= {"collectors.cpus": collectors.cpus} if config.collector_count else {}
    for key, cpus in needs.items():
        if cpus > max(free):
            raise InputError(f"{key}: {cpus:g} CPUs fit on no node; the largest has {max(free):g}")

    def room(cpus: float) -> int:
        return math.floor(cpus / (collectors.cpus or 1) + 1e-9)

    for placed in range(learner.count):  # each where it displaces the fewest collectors
        if not (fitting := [cpus for cpus in free if cpus + 1e-9 >= learner.cpus]):
            raise InputError(
                f"learner.count={learner.count} at learner.cpus={learner.cpus:g} each: the "
                f"cluster's {total:g} CPUs have room for {placed}. Lower either key"
            )
        chosen = min(fitting, key=lambda cpus: room(cpus) - room(cpus - learner.cpus))
        free[free.index(chosen)] -= learner.cpus
    wanted = min(config.collector_count, 1) if resumes else config.collector_count
    if collectors.cpus and wanted > (places := sum(map(room, free))):
        reserved = config.collector_count * collectors.cpus + learner.count * learner.cpus
        raise InputError(
            f"collectors.count={collectors.count} at collectors.cpus={collectors.cpus:g} each, "
            f"with {learner.count} learner(s) at learner.cpus={learner.cpus:g}, reserves "
            f"{reserved:g} CPUs. The "
            f"cluster has {total:g} CPUs, with room for {places:g} such collectors. Lower one of "
            "these keys, or set collectors.count=0 to run in one process"
        )


def require_room_for_shards(needed: int, complaint: str) -> None:
    if (
        needed > (memory := ray.cluster_resources().get("memory", math.inf))
        and not has_autoscaler()
    ):
        raise InputError(
            f"{complaint} {needed / 1e9:,.1f} GB, "
            f"but the cluster has {memory / 1e9:,.1f} GB for actors"
        )


def learner_device(config: Config) -> str:
    """Ray counts any accelerator as a GPU, so torch tries it on its node before it is reserved."""
    gpus, learner = sum(node.gpus for node in present_nodes()), config.learner
    if learner.device == "cpu" or (learner.device == "auto" and gpus < learner.count):
        return "cpu"
    nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("GPU")]
    obstacle = _why_no_gpu_on(tuple(nodes))
    if obstacle and config.learner.device == "cuda":
        raise InputError(f"learner.device: Ray sees a GPU, but {obstacle}; set learner.device=cpu")
    return "cpu" if obstacle else "cuda"


@lru_cache(maxsize=1)  # a sweep asks for each trial
def _why_no_gpu_on(nodes: tuple[str, ...]) -> str | None:
    found: list[str | None] = []
    calls, timeouts = Calls(Timeouts(None)), Timeouts(None)
    for node in nodes:
        place = NodeAffinitySchedulingStrategy(node, soft=False)
        task = ray.remote(max_calls=1)(_try_gpu).options(num_cpus=0, scheduling_strategy=place)
        calls.expect(task.remote(), "trying a GPU", timeouts.start_s, found.append)
    calls.settle_all()
    return next(filter(None, found), None)


def _try_gpu() -> str | None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # as Ray may, for a task that reserves none
        del os.environ["CUDA_VISIBLE_DEVICES"]
    return why_no_gpu()


def needs_of(config: Config, device: str, collectors: int) -> list[dict[str, float]]:
    """The learners', then those of so many collectors. Ray refuses an empty one."""
    learner = {"CPU": config.learner.cpus, "GPU": int(device == "cuda")}
    needs = [learner] * config.learner.count + [{"CPU": config.collectors.cpus}] * collectors
    return [{name: size for name, size in need.items() if size} or {"memory": 1} for need in needs]


class Reservation:
    """Taken whole, or two runs that each held a learner could wait for a collector for ever."""

    def __init__(self, needs: list[dict[str, float]], lent: PlacementGroup | None) -> None:
        """`lent` is a group that already holds these needs, as Tune's does for a trial."""
        self.needs, self._is_lent = needs, lent is not None
        self._group = lent or ray.util.placement_group(needs)

    def wait(self, timeout_s: float) -> None:
        if self._group.wait(_QUIET_WAIT_S):
            return
        wanted = " and ".join(str(need) for need in self.needs)
        say(f"Waiting up to {timeout_s:g} s for the cluster to have {wanted} free.")
        if not self._group.wait(timeout_s):
            raise SfdistError(
                f"timeout_s: {wanted} did not come free in {timeout_s:g} s; "
                "raise the key to queue for longer behind other work"
            )

    def strategy(self, index: int) -> PlacementGroupSchedulingStrategy:
        return PlacementGroupSchedulingStrategy(self._group, index)

    def options(self, index: int) -> dict[str, Any]:
        """For the actor that takes the need at this index."""
        return {
            "num_cpus": self.needs[index].get("CPU", 0),
            "num_gpus": self.needs[index].get("GPU", 0),
            "scheduling_strategy": self.strategy(index),
        }

    def node(self, index: int) -> str:
        """The one on which this need is met."""
        return ray.util.placement_group_table(self._group)["bundles_to_node_id"][index]

    def node_memory(self, index: int) -> float:
        node_id = self.node(index)
        return sum(n["Resources"].get("memory", 0) for n in ray.nodes() if n["NodeID"] == node_id)

    def release(self) -> None:
        if not self._is_lent:
            ray.util.remove_placement_group(self._group)


def require_visible(run_dir: Location, timeouts: Timeouts) -> None:
    """Actors write checkpoints themselves, so each node must reach `run_dir`.

    Each makes a file there, which this one must then find. A folder of the same name on a
    node's own disk would pass a test of its existence.
    """
    here, calls = ray.get_runtime_context().get_node_id(), Calls(timeouts)
    for node in ray.nodes():
        if node["Alive"] and node["NodeID"] != here:
            place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            task = ray.remote(_leave_mark).options(num_cpus=0, scheduling_strategy=place)
            mark = run_dir / f".seen-{secrets.token_hex(4)}"
            what = f"looking for run_dir on {node['NodeManagerAddress']}"
            left = task.remote(mark, Access())
            calls.expect(left, what, timeouts.start_s, partial(_find_mark, mark))
    calls.settle_all()


def _leave_mark(mark: Location, access: Access) -> str:
    access.adopt()
    try:
        run_folder.write_bytes(mark, b"seen")
    except OSError as error:
        return f"{socket.gethostname()} ({error.strerror})"
    return socket.gethostname()


def _find_mark(mark: Location, node: str) -> None:
    if not mark.exists():
        raise InputError(
            f"run_dir: node {node} cannot see or write to {mark.parent}. Checkpoints are written "
            "from any node, so choose s3://bucket/prefix, or a folder that all of them mount at "
            "the same path"
        )
    run_folder.delete(mark)


def run_all(
    function: Callable[..., Outcome], arguments: Sequence[tuple[Any, ...]]
) -> list[Outcome]:
    """The results in order: of Ray tasks where there is a cluster, and else of plain calls."""
    if is_to_be_started():
        return [function(*each) for each in arguments]
    with connection():
        say(f"Running {len(arguments)} Ray tasks.")
        results: dict[int, Outcome] = {}
        task, shared, calls = (
            ray.remote(_call).options(num_cpus=int(has_cpus())),
            ray.put(function),
            Calls(Timeouts(_TIMEOUT_S)),
        )
        for index, each in enumerate(arguments):
            keep = partial(results.__setitem__, index)
            calls.expect(task.remote(shared, each), f"task {index}", _TIMEOUT_S, keep)
            while len(calls) == _MOST_IN_FLIGHT:
                calls.settle_one()
        calls.settle_all()
    return [results[index] for index in range(len(arguments))]


def _call(function: Any, arguments: tuple[Any, ...]) -> Any:
    return function(*arguments)
