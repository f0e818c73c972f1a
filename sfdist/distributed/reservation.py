"""Resources that are taken together or not at all.

Two runs that each held a learner and waited for a collector would wait for each other for ever.
"""

from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sfdist.errors import SfdistError
from sfdist.tracking.console import say

_QUIET_WAIT_S = 5


class Reservation:
    def __init__(self, needs: list[dict[str, float]]) -> None:
        self._needs = [{name: size for name, size in need.items() if size} for need in needs]
        bundles = [need for need in self._needs if need]  # Ray refuses an empty one
        self._group = ray.util.placement_group(bundles) if bundles else None

    def wait(self, timeout_s: float) -> None:
        if self._group is None or self._group.wait(_QUIET_WAIT_S):
            return
        wanted = " and ".join(str(need) for need in self._needs if need)
        say(f"Waiting up to {timeout_s:g} s for the cluster to have {wanted} free.")
        if not self._group.wait(timeout_s):
            raise SfdistError(
                f"timeout_s: {wanted} did not come free in {timeout_s:g} s; "
                "raise the key to queue for longer behind other work"
            )

    def options(self, index: int) -> dict[str, Any]:
        """For the actor that takes the need at this index."""
        need = self._needs[index]
        if not need or self._group is None:
            return {"num_cpus": 0}
        bundle = sum(map(bool, self._needs[:index]))
        return {
            "num_cpus": need.get("CPU", 0),
            "num_gpus": need.get("GPU", 0),
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._group, bundle),
        }

    def release(self) -> None:
        if self._group is not None:
            ray.util.remove_placement_group(self._group)
