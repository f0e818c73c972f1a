"""Whether nodes may yet be added to the cluster. Open-source Ray does not say how many."""

from functools import lru_cache

import psutil
import ray

from sfdist.distributed.calls import Calls, Timeouts

_ON_THE_HEAD = {"node:__internal_head__": 0.001}


def has_autoscaler() -> bool:
    return _has_autoscaler(ray.get_runtime_context().get_session_name())


@lru_cache(maxsize=1)  # a sweep asks for each trial
def _has_autoscaler(session: str) -> bool:
    found: list[bool] = []
    task = ray.remote(_is_fixed).options(num_cpus=0, resources=_ON_THE_HEAD)
    calls = Calls(timeouts := Timeouts(None))
    calls.expect(task.remote(session), "looking for an autoscaler", timeouts.start_s, found.append)
    calls.settle_all()
    return not found[0]


def _is_fixed(session: str) -> bool:
    """The head of a fixed cluster runs Ray's monitor with no config, only to report its state.

    Under an autoscaler that monitor has a config or, as with KubeRay, is in another container.
    """
    for process in psutil.process_iter(["cmdline"]):
        command = " ".join(process.info["cmdline"] or ())
        if "/autoscaler/" in command and "monitor.py" in command and session in command:
            return "--autoscaling-config" not in command
    return False
