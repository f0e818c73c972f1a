"""Each manifest's job on a local Ray cluster, from the install that SFDIST_IMAGE holds."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from manifests import free_ports, groups_of, rendered
from processes import wait_until

pytestmark = pytest.mark.system
SHORT = "total_steps=3000 evaluation.num_tasks=3 evaluation.episodes=1 env.max_episode_steps=20"


class Pods:
    """The head, which here has the workers' CPUs too, with the volumes at other paths."""

    def __init__(self, folder):
        self.image, self.folder = Path(os.environ["SFDIST_IMAGE"]), folder
        head = groups_of(rendered("cluster"))[0]
        (self.container,) = head["template"]["spec"]["containers"]
        kept = {k: v for k, v in os.environ.items() if k.startswith(("RAY_ENABLE", "WANDB_ERROR"))}
        self.variables = kept | {
            each["name"]: each["value"] for each in self.container["env"] if "value" in each
        }
        self.variables |= {"PATH": f"{self.image}/usr/local/bin:/usr/bin:/bin", "HOME": str(folder)}
        self.variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "for-tests"}
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # else Ray probes for a cloud
        port, dashboard = free_ports(2)
        self.url = f"http://127.0.0.1:{dashboard}"
        given = head["rayStartParams"] | {"num-cpus": 6, "port": port, "dashboard-port": dashboard}
        words = " ".join(f"--{name}={value}" for name, value in given.items())
        self.node = self.start(f"ray start --head --block {words}", subprocess.DEVNULL)
        wait_until(lambda: self.start(f"ray job list --address {self.url}").wait() == 0, every_s=1)
        self.variables["RAY_ADDRESS"] = f"127.0.0.1:{port}"  # as KubeRay sets it

    def start(self, command, output=subprocess.PIPE):
        for path in ("/runs", "/config", "/opt"):
            command = command.replace(
                f"{path}/", f"{self.image if path == '/opt' else self.folder}{path}/"
            )
        return subprocess.Popen(
            ["sh", "-c", f"exec {command}"],
            cwd=self.image / "opt/sfdist",
            env=self.variables,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def submit(self, entrypoint):
        return self.start(f"ray job submit --address {self.url} -- {entrypoint}")

    def mount(self, items):
        (self.folder / "config").mkdir(exist_ok=True)
        for name, text in items["ConfigMap"]["data"].items():
            (self.folder / "config" / name).write_text(
                text.replace("/runs/", f"{self.folder}/runs/")
            )

    def close(self):
        self.node.send_signal(signal.SIGTERM)
        self.node.wait(60)


@pytest.fixture(scope="module")
def pods(tmp_path_factory):
    running = Pods(tmp_path_factory.mktemp("pods"))
    yield running
    running.close()


def finish(job, code=0):
    output = job.communicate(timeout=900)[0]
    assert job.returncode == code, output
    return output


@pytest.mark.parametrize(
    ("overlay", "more", "name", "count"),
    [
        ("train", "", "four-room", 1),
        ("gpu", "learner.device=cpu collectors.count=1", "four-room-gpu", 1),
        ("gpus", "learner.device=cpu collectors.count=1 learner.count=2", "four-room-gpus", 1),
        ("sweep", "env.id=orchard:Orchard-v0 parameters.seed.values=[0]", "spread", 2),
    ],
)
def test_the_entrypoint_runs_with_its_mounted_config(pods, overlay, more, name, count):
    items = rendered(overlay)
    pods.mount(items)
    output = finish(pods.submit(f"{items['RayJob']['spec']['entrypoint']} {SHORT} {more}"))
    run_dir = pods.folder / "runs" / name
    summaries = [json.loads(path.read_text()) for path in run_dir.rglob("summary.json")]
    assert [summary["env_steps"] for summary in summaries] == [3000] * count
    assert (run_dir / "report.html").exists()
    assert "Traceback" not in output


def test_the_s3_overlays_job_needs_no_volume(pods, prefix, s3_proxy):
    items = rendered("s3")
    pods.mount(items)
    secret = " ".join(f"{name}={value}" for name, value in s3_proxy.variables.items())
    run_dir = prefix.parent.parent / "from-the-image"
    job = f"env {secret} {items['RayJob']['spec']['entrypoint']} {SHORT} run_dir={run_dir}"
    finish(pods.submit(job))
    assert json.loads((run_dir / "summary.json").read_bytes())["env_steps"] == 3000


@pytest.mark.parametrize("collectors", [0, 1])
def test_the_heads_hook_has_a_job_save_and_fail_so_that_it_is_tried_again(pods, collectors):
    settings = f"run_dir=/runs/stopped-{collectors} collectors.count={collectors}"
    job = pods.submit(f"launch/usfa.py {settings} checkpoint.every_s=999")
    run_dir = pods.folder / f"runs/stopped-{collectors}"
    wait_until(lambda: any(run_dir.glob("checkpoints/000001-*")))
    finish(pods.start(" ".join(pods.container["lifecycle"]["preStop"]["exec"]["command"])))
    assert any(run_dir.glob("checkpoints/000002-*"))
    assert "Saved and stopped" in finish(job, code=1)
