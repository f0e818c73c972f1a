"""Runs an sfdist command on a head with no CPUs, to which Ray's autoscaler may add workers."""

import os
import subprocess
import sys

import ray
from ray.cluster_utils import AutoscalingCluster

MEMORY = {"object_store_memory": 10**8}
worker = {"resources": {"CPU": 2} | MEMORY, "node_config": {}, "min_workers": 0, "max_workers": 3}
cluster = AutoscalingCluster({"CPU": 0} | MEMORY, {"worker": worker}, autoscaler_v2=True)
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
