"""Independent calls: as Ray tasks where there is a cluster, and else one after another."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import ray

from sfdist.distributed import cluster
from sfdist.distributed.calls import Calls, Timeouts
from sfdist.tracking.console import say

Outcome = TypeVar("Outcome")

_MOST_IN_FLIGHT = 64
_TIMEOUT_S = 3600


def run_all(
    function: Callable[..., Outcome], arguments: Sequence[tuple[Any, ...]]
) -> list[Outcome]:
    """The results in the order of the arguments."""
    if not (ray.is_initialized() or cluster.running_address()):
        return [function(*each) for each in arguments]
    with cluster.connection():
        say(f"Running {len(arguments)} Ray tasks.")
        results: dict[int, Outcome] = {}
        # A cluster of a head alone may have no CPU to reserve.
        cpus = min(max(node.cpus for node in cluster.possible_nodes()), 1)
        task, shared, calls = (
            ray.remote(_call).options(num_cpus=cpus),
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
