"""Every overlay against a real API server, and the rules that only the operator would check."""

import copy
import re

import pytest
import ray
import runs
import yaml
from manifests import OVERLAYS, api_server, cluster_of, groups_of, pods_of, rendered

import sfdist
from sfdist.distributed.cluster import Node, check_fit

pytestmark = pytest.mark.system
each_overlay = pytest.mark.parametrize("overlay", OVERLAYS)
APPLY = ("apply", "--server-side", "--validate=strict", "--warnings-as-errors", "-f", "-")
TRY = (*APPLY, "--dry-run=server")


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("server")) as run:
        assert run(*APPLY, items=[rendered("train")["Namespace"]]).returncode == 0
        yield run


def as_pod(spec):
    names = {"name": "tried", "namespace": "sfdist"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": names, "spec": spec}


@each_overlay
def test_the_server_takes_it_and_admits_each_pod_as_restricted(kubectl, overlay):
    items = copy.deepcopy(rendered(overlay))
    done = kubectl(*APPLY, items=items.values())
    assert done.returncode == 0, done.stderr
    pods = pods_of(items)
    if options := cluster_of(items).get("autoscalerOptions"):  # the operator adds it to the head
        sidecar = {key: options[key] for key in ("securityContext", "resources")}
        pods[0]["containers"].append({"name": "autoscaler", "image": "sfdist"} | sidecar)
    for pod in pods:
        done = kubectl(*TRY, items=[as_pod(pod)])
        assert done.returncode == 0, done.stderr


def test_the_server_takes_the_pod_that_shows_results(kubectl):
    done = kubectl(*TRY, items=[yaml.safe_load((runs.ROOT / "k8s/results.yaml").read_text())])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("backoffLimit:", "backofLimit:", "backofLimit"),
        ("mode: token", "mode: tokens", "Unsupported value"),
        ("replicas: 1", "replicas: one", "replicas"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "violates PodSecurity"),
        (
            "mountPath: /runs\n              name: runs",
            "mountPath: /runs\n              name: rnus",
            "Not found",
        ),
    ],
)
def test_a_broken_manifest_is_rejected(kubectl, old, new, complaint):
    text = yaml.safe_dump(rendered("train")["RayJob"])
    assert old in text
    job = yaml.safe_load(text.replace(old, new))
    done = kubectl(*TRY, items=[job, *map(as_pod, pods_of({"RayJob": job}))])
    assert done.returncode
    assert complaint in done.stderr


@each_overlay
def test_it_keeps_the_operators_rules(overlay):
    items = rendered(overlay)
    cluster = cluster_of(items)
    if job := items.get("RayJob"):
        assert re.fullmatch("[a-z]([-a-z0-9]{0,45}[a-z0-9])?", job["metadata"]["name"])
        assert job["spec"]["entrypoint"]
        assert job["spec"]["shutdownAfterJobFinishes"] or not job["spec"]["ttlSecondsAfterFinished"]
    assert cluster["rayVersion"] == ray.__version__
    assert f"ray=={ray.__version__}\n" in (runs.ROOT / "k8s/requirements.txt").read_text()
    workers = cluster["workerGroupSpecs"]
    assert len({group["groupName"] for group in workers}) == len(workers)
    assert all(g["minReplicas"] <= g["replicas"] <= g["maxReplicas"] for g in workers)
    assert {pod["restartPolicy"] for pod in pods_of(items)} == {"Never"}  # for autoscaler v2


@each_overlay
def test_it_is_closed_to_the_outside_and_a_retry_finds_its_run(overlay):
    items = rendered(overlay)
    head = groups_of(items)[0]
    assert set(items) <= {"Namespace", "PersistentVolumeClaim", "ConfigMap", "RayJob", "RayCluster"}
    assert (head["serviceType"], head.get("enableIngress")) == ("ClusterIP", None)
    assert cluster_of(items)["authOptions"] == {"mode": "token"}
    for each in (container for pod in pods_of(items) for container in pod["containers"]):
        has_gpu = "nvidia.com/gpu" in each["resources"]["limits"]
        assert each["image"] == ("sfdist-cuda:0.1.0" if has_gpu else "sfdist:0.1.0")
    assert ("PersistentVolumeClaim" in items) == (overlay != "s3")
    for pod in (group["template"]["spec"] for group in groups_of(items)):
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        if overlay == "s3":
            assert set(volumes) == {"config", "shared-memory"}
            assert pod["containers"][0]["envFrom"] == [
                {"secretRef": {"name": "s3", "optional": True}}
            ]
        else:
            claim = volumes["runs"]["persistentVolumeClaim"]["claimName"]
            assert claim == items["PersistentVolumeClaim"]["metadata"]["name"]
        if "RayJob" in items:
            assert volumes["config"]["configMap"]["name"] == items["ConfigMap"]["metadata"]["name"]
    if "RayJob" in items:
        (config,) = items["ConfigMap"]["data"].values()
        assert yaml.safe_load(config)["run_dir"].startswith(
            "s3://" if overlay == "s3" else "/runs/"
        )


@pytest.mark.parametrize("overlay", ["gpu", "gpus"])
def test_the_pods_that_a_job_waits_for_are_enough_to_learn_and_are_not_spot(overlay):
    items = rendered(overlay)
    learners, spot = cluster_of(items)["workerGroupSpecs"]
    assert (spot["replicas"], cluster_of(items)["enableInTreeAutoscaling"]) == (0, True)
    limits = learners["template"]["spec"]["containers"][0]["resources"]["limits"]
    shared = learners["template"]["spec"]["volumes"][-1]["emptyDir"]["sizeLimit"]
    assert shared == {"gpu": "512Mi", "gpus": "2Gi"}[overlay]
    config = sfdist.Config(**yaml.safe_load(items["ConfigMap"]["data"]["train.yaml"]))
    assert config.learner.count == int(limits["nvidia.com/gpu"])
    check_fit(config, [Node(int(limits["cpu"]), config.learner.count)], resumes=True)
