"""The learners' actors, and the group as which the driver uses them. One fault ends them all."""

import math
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import psutil
import ray
import torch
from torch import distributed

from sfdist.agent.saved import Snapshot
from sfdist.base.errors import Fault, InputError, NotFinite
from sfdist.base.seeding import stream
from sfdist.data.transitions import Transitions
from sfdist.distributed.actors import Pickled, shares_of
from sfdist.distributed.calls import Calls
from sfdist.distributed.cluster import Reservation
from sfdist.distributed.pools import ActorPool
from sfdist.learning.learner import LearnerReport
from sfdist.learning.replicas import GroupReplicas
from sfdist.storage.checkpoint import Digests, Draft
from sfdist.training.plan import Plan
from sfdist.training.resources import why_no_gpu
from sfdist.training.saved_run import write_learner

_NEVER = timedelta(days=7)  # the driver times each call, and knows how long one may take
Address = tuple[str, int]


class LearnerActor:
    def listen(self) -> Address:
        """The first learner keeps the store through which all of them meet."""
        host = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        server = socket.create_server((host, 0), family=family)
        port = server.getsockname()[1]
        self._store = distributed.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
        )
        return host, port

    def start(self, pickled_plan: Pickled[Plan], device: str, rank: int, first: Address) -> None:
        self._plan = plan = pickled_plan.load()
        config, replicas = plan.config.learner, None
        if device == "cuda" and (obstacle := why_no_gpu()):  # on a node that an autoscaler added
            raise InputError(f"learner.device: Ray sees a GPU, but {obstacle}")
        torch.set_num_threads(config.threads)
        if config.count > 1:
            _join_group(first, rank, config.count, device)
            replicas = GroupReplicas(config.batch_size)
        self._learner = plan.learner(device, replicas)
        self._unit = plan.method.sampler().unit
        self._failure: Exception | None = None

    @ray.method(num_returns=2)
    def train(
        self, updates: int, env_steps: int, parts: "list[ray.ObjectRef[Transitions]]", rank: int
    ) -> tuple[LearnerReport, Snapshot] | tuple[None, None]:
        """The first learner reports for all."""
        fetch = partial(self._block, parts, updates * self._plan.config.learner.batch_size)
        with self._unless_failed():
            if rank == 0:
                return self._learner.train_and_publish(fetch, env_steps)
            self._learner.train(fetch())
            return None, None

    def snapshot(self, env_steps: int) -> Snapshot:
        return self._learner.snapshot(env_steps)

    def save(self, draft: Draft, env_steps: int) -> Digests:
        with self._unless_failed():
            return write_learner(draft, self._learner, env_steps)

    def _block(self, refs: "list[ray.ObjectRef[Transitions]]", rows: int) -> Transitions:
        parts = ray.get(refs)
        if len(parts) == 1:
            return parts[0][:rows]
        rng = stream(self._plan.config.seed, "shard order", self._learner.updates)
        order = rng.permutation(math.ceil(rows / self._unit))
        mixed = (order[:, None] * self._unit + np.arange(self._unit)).ravel()
        return Transitions.concatenate(parts)[mixed[:rows]]

    @contextmanager
    def _unless_failed(self) -> Iterator[None]:
        """Calls may be queued behind a failure, of which the driver has yet to hear."""
        if self._failure:
            raise self._failure
        try:
            yield
        except Exception as error:
            # In a group, one machine may be at fault, so the run tries again.
            is_fault = isinstance(error, NotFinite) and self._plan.config.learner.count > 1
            self._failure = Fault(str(error)) if is_fault else error
            raise self._failure from None


def _join_group(first: Address, rank: int, count: int, device: str) -> None:
    # gloo would take the address of the host's name, which is often on loopback.
    for interface, addresses in psutil.net_if_addrs().items():
        if ray.util.get_node_ip_address() in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    try:
        store = distributed.TCPStore(*first, timeout=_NEVER)
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=count, timeout=_NEVER
        )
    except RuntimeError as error:
        raise Fault(f"learner {rank} could not join the others: {error!s:.300}") from None


class LearnerGroup:
    def __init__(self, pool: ActorPool, reservation: Reservation, device: str) -> None:
        self._pool, config = pool, pool.plan.config
        self._unit = pool.plan.method.sampler().unit
        self._actors = [
            pool.spawn(LearnerActor, **reservation.options(rank))
            for rank in range(config.learner.count)
        ]
        first = self._actors[0].listen.remote() if len(self._actors) > 1 else None
        for rank, actor in enumerate(self._actors):
            started = actor.start.remote(pool.pickled_plan, device, rank, first)
            pool.calls.expect(started, f"starting {self._name(rank)}", pool.timeouts.start_s)

    def train(
        self, updates: int, shard_sizes: list[int], then: Callable[[Any, LearnerReport], None]
    ) -> None:
        """The updates that the pacer has just granted. `then` gets the weights' ref too."""
        pool, config = self._pool, self._pool.plan.config
        rng = stream(config.seed, "shard mix", pool.pacer.updates_granted)
        units = math.ceil(updates * config.learner.batch_size / self._unit)
        shares = shares_of(units, pool.shards, shard_sizes, rng)
        parts = [shard.sample.remote(count * self._unit) for shard, count in shares]
        for rank, actor in enumerate(self._actors):
            report, snapshot = actor.train.remote(updates, pool.pacer.clock, parts, rank)
            heard = partial(then, snapshot) if rank == 0 else lambda _: None
            pool.calls.expect(report, f"a block of {self._name(rank)}'s updates", "block", heard)

    def snapshot(self) -> Any:
        return self._actors[0].snapshot.remote(self._pool.pacer.clock)

    def save(self, draft: Draft, env_steps: int, calls: Calls) -> None:
        """All hold the same state, so the first saves it."""
        saved = self._actors[0].save.remote(draft, env_steps)
        calls.expect(saved, "saving the learner", "save", draft.digests.update)

    def _name(self, rank: int) -> str:
        return f"learner {rank}" if len(self._actors) > 1 else "the learner"
