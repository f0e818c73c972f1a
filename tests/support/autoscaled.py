"""Runs an sfdist command on a head with no CPUs, to which Ray's autoscaler may add workers."""

import os
import subprocess
import sys

import ray
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
    FakeMultiNodeProvider,
)
from ray.cluster_utils import AutoscalingCluster


class FromTheWheel(AutoscalingCluster):
    """Ray's wheel leaves out the fake provider's example config. An external one needs none."""

    def _generate_config(self, head_resources, worker_node_types, **_):
        head = {"resources": head_resources, "node_config": {}, "max_workers": 0}
        module = f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"
        provider = {"type": "external", "module": module, "head_node_id": FAKE_HEAD_NODE_ID}
        switches = "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"
        commands = "initialization", "setup", "head_setup", "worker_setup"
        commands += "head_start_ray", "worker_start_ray"
        return {
            "cluster_name": "fake",
            "provider": provider | dict.fromkeys((*switches, "launch_multiple"), True),
            "available_node_types": worker_node_types | {FAKE_HEAD_NODE_TYPE: head},
            "head_node_type": FAKE_HEAD_NODE_TYPE,
            "max_workers": 8,
            "idle_timeout_minutes": 5,
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
        } | {f"{name}_commands": [] for name in commands}


MEMORY = {"object_store_memory": 10**8}
worker = {"resources": {"CPU": 2} | MEMORY, "node_config": {}, "min_workers": 0, "max_workers": 3}
cluster = FromTheWheel({"CPU": 0} | MEMORY, {"worker": worker}, autoscaler_v2=True)
cluster.start()
try:
    ray.init("auto")
    before = ray.cluster_resources().get("CPU", 0)
    address = ray.get_runtime_context().gcs_address
    subprocess.run(["sfdist", *sys.argv[1:]], env=os.environ | {"RAY_ADDRESS": address}, check=True)
    print(f"CPUs before: {before:g}, and after: {ray.cluster_resources()['CPU']:g}")
finally:
    ray.shutdown()
    cluster.shutdown()
