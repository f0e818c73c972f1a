from contextlib import nullcontext

import pytest
import ray
import runs
import torch

from sfdist.base.errors import InputError
from sfdist.distributed import cluster
from sfdist.distributed.cluster import Node, check_fit


@pytest.mark.parametrize(
    ("count", "cpus", "nodes", "fits"),
    [
        (10, 0.1, [(2, 1)], True),
        (11, 0.1, [(2, 1)], False),
        (1, 3, [(2, 50)], False),  # no one node is large enough
        (2, 2, [(3, 2)], True),  # the learner takes a CPU that is left over
        (3, 2, [(3, 2), (1, 1)], False),  # seven CPUs, but in the wrong pieces
        (999, 0, [(1, 1)], True),
    ],
)
def test_what_fits(count, cpus, nodes, fits):
    config = runs.small(f"collectors.count={count}", f"collectors.cpus={cpus}")
    with nullcontext() if fits else pytest.raises(InputError, match=r"collectors\.cpus"):
        check_fit(config, [Node(size, 0) for size, number in nodes for _ in range(number)])


@pytest.mark.parametrize(
    ("settings", "nodes", "complaint"),
    [
        ((), [(2, 0), (0.5, 0)], None),
        ((), [(2, 0)], "reserves 2.5 CPUs"),
        ((), [(1.9, 0), (0.9, 0)], "room for 1"),
        (("learner.device=cuda",), [(4, 1)], r"1 GPU\(s\) for 2 learners"),
        (("data.path=steps.npz",), [(2, 0)], None),
    ],
)
def test_two_learners_each_need_their_own_room(settings, nodes, complaint):
    config = runs.small("collectors.count=1", "learner.count=2", *settings)
    with pytest.raises(InputError, match=complaint) if complaint else nullcontext():
        check_fit(config, [Node(*node) for node in nodes])


def test_the_job_servers_address_stands_for_this_machines_cluster_alone(monkeypatch):
    monkeypatch.setattr(cluster.services, "find_bootstrap_address", lambda _: "10.0.0.1:6379")
    monkeypatch.setattr(cluster.services, "find_gcs_addresses", lambda: {"10.0.0.1:6379"})
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    assert cluster.running_address() == "10.0.0.1:6379"
    monkeypatch.setenv("RAY_ADDRESS", "http://elsewhere.invalid:8265")
    with pytest.raises(InputError, match="ray job submit"):
        cluster.running_address()


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_only_ray_sees_is_not_taken():
    with ray.init("local", num_cpus=1, num_gpus=1, include_dashboard=False):
        assert cluster.learner_device(runs.small("learner.device=auto")) == "cpu"
        with pytest.raises(InputError, match="Ray sees a GPU, but torch"):
            cluster.learner_device(runs.small("learner.device=cuda"))
