"""The rendered manifests, and a real API server on loopback."""

import contextlib
import os
import socket
import subprocess
from functools import cache
from pathlib import Path

import yaml
from processes import ROOT, wait_until

OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())


@cache
def rendered(overlay):
    text = subprocess.check_output(["kustomize", "build", ROOT / "k8s/overlays" / overlay])
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


def cluster_of(items):
    return (
        items["RayJob"]["spec"]["rayClusterSpec"]
        if "RayJob" in items
        else items["RayCluster"]["spec"]
    )


def groups_of(items):
    return [cluster_of(items)["headGroupSpec"], *cluster_of(items)["workerGroupSpecs"]]


def pods_of(items):
    submitter = [items["RayJob"]["spec"]["submitterPodTemplate"]] if "RayJob" in items else []
    return [each["spec"] for each in [group["template"] for group in groups_of(items)] + submitter]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.contextmanager
def api_server(folder):
    """Yields a `kubectl` for a server with the CRDs that KUBERAY_CRDS holds."""
    store, peer, port = free_ports(3)
    key, tokens = folder / "key.pem", folder / "tokens.csv"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    tokens.write_text("secret,tester,1,system:masters\n")
    commands = [
        [
            *("etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://127.0.0.1:{peer}"),
            *(f"--{verb}-client-urls=http://127.0.0.1:{store}" for verb in ("listen", "advertise")),
        ],
        [
            *("kube-apiserver", f"--etcd-servers=http://127.0.0.1:{store}", f"--cert-dir={folder}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--service-account-issuer=tests", f"--service-account-key-file={key}"),
            *(f"--service-account-signing-key-file={key}", f"--token-auth-file={tokens}"),
            *("--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount"),
        ],
    ]

    def kubectl(*words, items=()):
        options = f"--server=https://127.0.0.1:{port} --token=secret --kubeconfig=/dev/null".split()
        options += [
            f"--certificate-authority={folder}/apiserver.crt",
            f"--cache-dir={folder}/cache",
        ]
        text = yaml.safe_dump_all(items)
        return subprocess.run(
            ["kubectl", *options, *words], input=text, capture_output=True, text=True
        )

    def succeeds(*words):
        return lambda: kubectl(*words).returncode == 0

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for command in commands:
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=log)).kill)
        wait_until(succeeds("get", "--raw=/readyz"), every_s=0.5)
        assert succeeds("apply", "--server-side", "-f", Path(os.environ["KUBERAY_CRDS"]))()
        wait_until(succeeds("wait", "--for=condition=Established", "crd", "--all"), every_s=0.5)
        yield kubectl
