"""A Ray cluster of hosts that share only a network, made of Linux namespaces. It needs root.

Each host has its own address, name, /tmp and /dev/shm. A wire with a delay joins it to a bridge,
where the S3 store is.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
from processes import wait_until
from s3_server import Proxy

_BRIDGE, _BRIDGE_ADDRESS, _RAY_PORT = "sfdist-br", "10.77.0.254", 6379
_OWN_FOLDERS = """
    mount -t tmpfs none /tmp && mount -t tmpfs none /dev/shm && hostname "$0" &&
    ip link set lo up && echo {} >/tmp/ray_bootstrap_config.yaml && echo ready && exec sleep inf
"""


def obstacle():
    if os.geteuid() or [name for _, name in socket.if_nameindex()] != ["lo"]:
        return "needs root, and a network namespace with nothing but loopback"
    if missing := [name for name in ("wirefilter", "vde_plug", "nft") if not shutil.which(name)]:
        return f"needs {missing}"
    has_filters = not subprocess.run(["nft", "list", "tables"], capture_output=True).returncode
    return None if has_filters and Path("/dev/net/tun").exists() else "needs nftables and tun"


def _run(command, on=()):
    subprocess.run([*on, "sh", "-ec", command], check=True, timeout=120, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def _process(*command, **more):
    with subprocess.Popen(command, process_group=0, **more) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Host:
    def __init__(self, number, delay_ms, stack):
        self.address, name = f"10.77.0.{number}", f"host{number}"
        apart = "unshare", "--net", "--mount", "--uts", "sh", "-c", _OWN_FOLDERS, name
        holder = stack.enter_context(_process(*apart, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"ready\n"
        self._network = Path(f"/proc/{holder.pid}/ns/net").readlink()
        stack.callback(self._end_processes)
        enter = "nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts", "--wd=."
        own = "HOME=/tmp", "TMPDIR=/tmp", "RAY_TMPDIR=/tmp", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1"
        self.on = *enter, "env", *own
        wire = f"vde_plug tap://{name} = wirefilter -d {delay_ms} = vde_plug tap://{name}-port"
        stack.enter_context(_process("dpipe", *wire.split()))
        wait_until(lambda: {name, f"{name}-port"} <= psutil.net_if_stats().keys(), 10)
        _run(f"ip link set {name}-port master {_BRIDGE} up; ip link set {name} netns {holder.pid}")
        _run(f"ip address add {self.address}/24 dev {name}; ip link set {name} up", self.on)
        _run(f"ip route add default via {_BRIDGE_ADDRESS}", self.on)  # which forwards nothing

    def start_ray(self, options, variables):
        ray = Path(sys.executable).with_name("ray")
        sizes = "--object-store-memory=200000000"
        on = *self.on, *(f"{name}={value}" for name, value in variables.items())
        _run(f"{ray} start --node-ip-address={self.address} {sizes} {options} 2>&1", on)

    def processes(self):
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == self._network:
                    yield process

    def runs(self, kind):
        titles = (process.as_dict(["name"])["name"] or "" for process in self.processes())
        return any(title.startswith(f"ray::{kind}") for title in titles)

    def cut_off(self):
        """Packets vanish in both directions, and nobody is told."""
        for hook, side in ("input", "iif"), ("output", "oif"):
            chain = f"{{ type filter hook {hook} priority 0; policy drop; {side} lo accept; }}"
            _run(f"nft add table ip cut; nft 'add chain ip cut {hook} {chain}'", self.on)

    def heal(self):
        _run("nft delete table ip cut", self.on)

    def _end_processes(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()


@contextlib.contextmanager
def three_hosts(store, delay_ms, **ray_variables):
    """A head with no CPUs, two workers with two each, and the variables for a run on the head.

    A packet takes `delay_ms` from one host to another.
    """
    with contextlib.ExitStack() as stack:
        _run(f"ip link add {_BRIDGE} up type bridge")
        stack.callback(_run, f"ip link delete {_BRIDGE}")
        _run(f"ip address add {_BRIDGE_ADDRESS}/24 dev {_BRIDGE}")
        proxy = stack.enter_context(Proxy(store.store_port, _BRIDGE_ADDRESS))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        stack.callback(proxy.shutdown)
        head, *workers = (Host(number, delay_ms / 2, stack) for number in (1, 2, 3))
        address = f"{head.address}:{_RAY_PORT}"
        variables = ray_variables | {"RAY_AUTH_MODE": "disabled"}  # no other host can reach them
        head.start_ray("--head --num-cpus=0 --include-dashboard=false", variables)
        for worker in workers:
            worker.start_ray(f"--address={address} --num-cpus=2", variables)
        yield head, workers, proxy.variables | variables | {"RAY_ADDRESS": address}
