"""Resources that are taken together or not at all.

Two runs that each held a learner and waited for a collector would wait for each other for ever.
"""

from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sfdist.config.schema import Config
from sfdist.errors import SfdistError
from sfdist.tracking.console import say

_QUIET_WAIT_S = 5


def needs_of(config: Config, device: str, collectors: int) -> list[dict[str, float]]:
    """The learner's, then those of so many collectors. Ray refuses an empty one."""
    learner = {"CPU": config.learner.cpus, "GPU": int(device == "cuda")}
    needs = [learner, *[{"CPU": config.collectors.cpus}] * collectors]
    return [{name: size for name, size in need.items() if size} or {"memory": 1} for need in needs]


class Reservation:
    def __init__(self, needs: list[dict[str, float]], lent: PlacementGroup | None) -> None:
        """`lent` is a group that already holds these needs, as Tune's does for a trial."""
        self._needs, self._is_lent = needs, lent is not None
        self._group = lent or ray.util.placement_group(needs)

    def __len__(self) -> int:
        return len(self._needs)

    def wait(self, timeout_s: float) -> None:
        if self._group.wait(_QUIET_WAIT_S):
            return
        wanted = " and ".join(str(need) for need in self._needs)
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
            "num_cpus": self._needs[index].get("CPU", 0),
            "num_gpus": self._needs[index].get("GPU", 0),
            "scheduling_strategy": self.strategy(index),
        }

    def node_memory(self, index: int) -> float:
        """The bytes of the node on which this need is met."""
        node_id = ray.util.placement_group_table(self._group)["bundles_to_node_id"][index]
        return sum(n["Resources"].get("memory", 0) for n in ray.nodes() if n["NodeID"] == node_id)

    def release(self) -> None:
        if not self._is_lent:
            ray.util.remove_placement_group(self._group)
