"""The fault table.

It mounts small file systems, so it needs root and a mount namespace of its own.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import sfdist
from benchmarks import exact
from benchmarks.common import ROOT, metrics, parser
from benchmarks.results import Table
from sfdist.base.s3_path import S3Path

sys.path.append(str(ROOT / "tests/support"))
from hosts import Host, three_hosts
from processes import Running, actor_pids
from s3_server import BUCKET, seaweedfs
from wandb_stub import WandbStub

FOLDER = Path(tempfile.mkdtemp())
TRAP = FOLDER / "trap"
INTERVAL_S, STEPS = 2, 100_000
ORCHARD = (
    *(
        "env.id=benchmarks.envs:TrappedOrchard-v0",
        f"env.kwargs.trap={TRAP}",
        f"total_steps={STEPS}",
    ),
    *(f"checkpoint.every_s={INTERVAL_S}", "evaluation.episodes=1", "wandb.mode=disabled"),
    # Fixed, so that the table does not follow the defaults.
    *("network.hidden=[256, 256]", "learner.batch_size=256", "learner.learning_rate=2e-3"),
    *("learner.optimiser=adam", "learner.trace_steps=1", "collectors.redraw=0"),
)
FOUR_ROOM = ("four-room", "collectors.count=0", "total_steps=2e4", "wandb.mode=disabled")
FOUR_ROOM += ("checkpoint.every_s=1", "evaluation.num_tasks=3")


def start(name, *settings, **variables):
    return Running(FOLDER / name, *settings, cwd=ROOT, **variables)


def complete(name, *settings, **variables):
    with start(name, *settings, **variables) as run:
        return run.finish(timeout_s=3600)


def rows(name):
    """Raises unless they are one whole history."""
    lines = metrics(FOLDER / name)
    steps = [line["env_steps"] for line in lines]
    assert steps == sorted(steps)
    assert steps[-1] == sfdist.load_config(FOLDER / name / "config.yaml").total_steps
    return lines


def score(name):
    rows(name)
    summary = json.loads((FOLDER / name / "summary.json").read_text())
    tasks = [line["task"] for line in exact.own_rows(summary)]
    agent, observations = sfdist.load(FOLDER / name), exact.orchard_observations()
    found = exact.agent_score(agent, exact.orchard_mdp(0.95), observations, tasks, tasks)
    return f"Score {found:.1%}"


def fetched(name):
    """The score of a run on S3."""
    for key in (prefix := S3Path(BUCKET, name)).objects():
        (prefix / key).download(FOLDER / name / key)
    return score(name)


def checksums(name):
    rows(name)
    return max((FOLDER / name).glob("checkpoints/*/manifest.json")).read_text()


@cache
def undisturbed():
    complete("undisturbed", *FOUR_ROOM)
    return checksums("undisturbed")


def same_bits(name):
    return "Equal bit for bit" if checksums(name) == undisturbed() else "DIFFERS"


def stops():
    for number, code in ((signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -9)):
        with start("stopped", *FOUR_ROOM) as run:
            run.wait_for_progress()
            time.sleep(0.5)
            run.signal(number)
            run.finish(code)
    complete("stopped", *FOUR_ROOM)
    table.row("One process: SIGTERM, SIGINT, then SIGKILL", same_bits("stopped"))


def kills():
    settings = *ORCHARD, "total_steps=2.5e5"  # long enough to outlast the kills
    complete("calm", *settings)
    table.row("On Ray: none", score("calm"))
    rng, ages, in_saves = random.Random(0), [], 0
    for kill in range(20):
        with start("killed", *settings) as run:
            is_aimed = kill % 3 == 0
            if kill % 10 == 5:  # while it starts
                time.sleep(rng.uniform(0, 8))
            else:
                run.wait_for_progress()
                time.sleep(rng.uniform(0, INTERVAL_S) * (not is_aimed))
            if is_aimed:
                run.wait_until(lambda: any(run.run_dir.glob("checkpoints/.*/*.npz")), every_s=0.002)
            run.signal(signal.SIGKILL)
            if kill % 10 != 5:
                saved = max(run.run_dir.glob("checkpoints/*-step-*/manifest.json"))
                ages.append(time.time() - saved.stat().st_mtime)
                in_saves += any(run.run_dir.glob("checkpoints/.partial*"))
            run.finish(code=-9)
    with start("killed", *settings) as run:
        run.wait_for_progress()
        run.signal(signal.SIGTERM)
        assert "Saved and stopped" in run.finish(code=143, timeout_s=20)
    complete("killed", *settings)
    table.row(
        f"20 SIGKILLs of the process group, {in_saves} during a save, then a SIGTERM",
        f"{score('killed')}; at most {max(ages):.2f} s lost",
    )


def s3():
    """Each start has an empty working folder and cache, so only the bucket carries the run."""

    def begin(name):
        home = tempfile.mkdtemp(dir=FOLDER)
        places = {"XDG_CACHE_HOME": home, "PYTHONPATH": str(ROOT)}
        return Running(S3Path(BUCKET, name), *ORCHARD, cwd=home, **places)

    rng = random.Random(0)
    with seaweedfs(Path(tempfile.mkdtemp())) as store:
        os.environ.update(store.variables)
        for _ in range(10):
            with begin("s3-killed") as run:
                run.wait_for_progress()
                time.sleep(rng.uniform(0, INTERVAL_S))
                run.signal(signal.SIGKILL)
                run.finish(code=-9)
        with begin("s3-killed") as run:
            run.finish()
        table.row("On S3: 10 SIGKILLs at random moments", fetched("s3-killed"))

        with begin("s3-down") as run:
            run.wait_until(lambda: run.saved_steps > 0.4 * STEPS, every_s=0.2)
            for store.outage in ("503", "hang up"):
                time.sleep(30)
            store.outage = None
            run.finish()
        table.row("On S3: the store is down for a minute", fetched("s3-down"))

        with begin("s3-two") as first, begin("s3-two") as second:
            codes = sorted(run.process.wait() for run in (first, second))
        table.row("On S3: two writers start at once", f"Exit codes {codes}. {fetched('s3-two')}")


def hosts():
    """Three network namespaces, with the run on S3. A partition cuts off the learner's host."""

    def cut_for_a_while(host):
        host.cut_off()
        time.sleep(15)
        host.heal()

    faults = {
        "no delay": (0, None),
        "20 ms between them": (20, None),
        "20 ms, and a partition of 15 s": (20, cut_for_a_while),
        "20 ms, and a partition that never heals": (20, Host.cut_off),
    }
    settings = "env.id=orchard:Orchard-v0", "total_steps=2e5", "checkpoint.every_s=10"
    settings += "collectors.count=2", "learner.cpus=1.5", "wandb.mode=disabled"
    settings += "evaluation.episodes=1", "evaluation.num_tasks=20", "evaluation.every_steps=1e9"
    with seaweedfs(Path(tempfile.mkdtemp())) as store:
        os.environ.update(store.variables)
        for name, (delay_ms, strike) in faults.items():
            run_dir, cwd = S3Path(BUCKET, name), ROOT / "examples"
            with (
                three_hosts(store, delay_ms) as (head, workers, variables),
                Running(run_dir, *settings, cwd=cwd, on=head.on, **variables) as run,
            ):
                if strike:
                    run.wait_until(lambda run=run: run.saved_steps > 60_000, every_s=1)
                    strike(next(host for host in workers if host.runs("Learner")))
                noticed = run.finish(timeout_s=900).count("Warning: at step")
            found, lines = fetched(name), rows(name)
            seconds = max(line["wall_s"] for line in lines if "system/steps_per_s" in line)
            rate = f"{lines[-1]['env_steps'] / seconds:,.0f} steps/s"
            table.row(f"Three hosts: {name}", f"{found}; {rate}; {noticed} reported")


@contextlib.contextmanager
def four_nodes():
    cluster = Cluster()
    cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory=2 * 10**8)
    for _ in range(3):
        cluster.add_node(num_cpus=2, object_store_memory=2 * 10**8)
    ray.init(cluster.address, logging_level="error", log_to_driver=False)
    try:
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def nodes():
    def kill(kind):
        return lambda: os.kill(min(actor_pids(kind)), signal.SIGKILL)

    def remove_the_learners_node():
        (node_id,) = actor_pids("Learner").values()
        (node,) = (node for node in cluster.worker_nodes if node.node_id == node_id)
        cluster.remove_node(node, allow_graceful=False)

    faults = {
        "none": lambda: None,
        "a collector killed": kill("Collector"),
        "the evaluator killed": kill("Evaluator"),
        "a shard killed": kill("Shard"),
        "the learner killed": kill("Learner"),
        "the learner killed, with the replay in shards": kill("Learner"),
        "an environment hangs": lambda: TRAP.write_text(str(min(actor_pids("Collector")))),
        "the learner's node removed": remove_the_learners_node,
    }
    settings = *ORCHARD, "collectors.count=2", "collectors.cpus=1", "timeout_s=10"
    with four_nodes() as cluster:
        for name, strike in faults.items():
            shards = f"replay.shards={2 if 'shard' in name else 1}"
            with start(name, *settings, shards, RAY_ADDRESS=cluster.address) as run:
                run.wait_until(lambda run=run: run.saved_steps > 0.4 * STEPS)
                strike()
                noticed = run.finish().count("Warning: at step")
            table.row(f"Four nodes: {name}", f"{score(name)}; {noticed} reported")


@contextlib.contextmanager
def small_disk(megabytes):
    (disk := FOLDER / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", disk], check=True)
    try:
        yield disk
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def damage():
    spoilers = {
        "A truncated checkpoint": lambda data: data[: len(data) // 2],
        "A flipped byte": lambda data: data[:-999] + bytes([data[-999] ^ 255]) + data[-998:],
    }
    for name, spoil in spoilers.items():
        with start(name, *FOUR_ROOM) as run:
            run.wait_until(lambda run=run: run.saved_steps > 10_000)
        path = max(run.run_dir.glob("checkpoints/*-step-*/learner.npz"))
        path.write_bytes(spoil(path.read_bytes()))
        assert "Falling back" in complete(name, *FOUR_ROOM)
        table.row(name, f"Warns and falls back. {same_bits(name)}")

    with small_disk(30) as disk:
        with start("disk/run", *FOUR_ROOM) as run:
            run.wait_until(lambda: run.saved_steps > 5000)
            with contextlib.suppress(OSError):
                (disk / "filler").write_bytes(bytes(30 * 2**20))
            assert "is full" in run.finish(code=1)
        (disk / "filler").unlink()
        assert "Resuming" in complete("disk/run", *FOUR_ROOM)
        table.row(
            "A full disk", f"Says so and exits with 1. With room again: {same_bits('disk/run')}"
        )

    for outage in ("stall", "500"):
        for begins in ("before", "during"):
            name, started = f"W&B {outage} {begins}", time.monotonic()
            with WandbStub() as stub:
                stub.outage = outage if begins == "before" else None
                with start(name, *FOUR_ROOM, "wandb.mode=online", **stub.variables) as run:
                    run.wait_for_progress()
                    stub.outage = outage
                    mode = "offline" if "W&B is offline" in run.finish() else "online"
            seconds = time.monotonic() - started
            table.row(
                f"{name} the run", f"Exits with 0 in {seconds:.0f} s, {mode}. {same_bits(name)}"
            )


asked = parser(__doc__, stops, kills, s3, hosts, nodes, damage).parse_args()
for part in asked.parts:
    table = Table(f"faults-{part.__name__}", "Fault", "Outcome")
    part()
