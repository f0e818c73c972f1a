"""The learners' actors, and the group as which the driver uses them. One fault ends them all."""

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
from sfdist.data.batch import Batch
from sfdist.data.tensors import as_tensor
from sfdist.data.transitions import Rollout, Transitions
from sfdist.distributed.actors import Pickled, RolloutKey
from sfdist.distributed.calls import Calls
from sfdist.distributed.cluster import Reservation
from sfdist.distributed.pools import ActorPool
from sfdist.learning.replicas import GroupReplicas
from sfdist.storage.checkpoint import Digests, Draft
from sfdist.training.plan import Plan
from sfdist.training.resources import why_no_gpu
from sfdist.training.trainer import LearnerReport, ReplayTrainer, Trainer

_NEVER = timedelta(days=7)  # the driver times each call, and knows how long one may take
_INBOX = "inbox"  # a thread, so that a collector need not wait for a block to end
Address = tuple[str, int]


class LearnerActor:
    def __init__(self) -> None:
        self._inbox: dict[RolloutKey, Rollout] = {}
        self._failure: Exception | None = None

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

    def start(
        self, pickled_plan: Pickled[Plan], device: str, rank: int, first: Address, has_replay: bool
    ) -> None:
        self._plan = plan = pickled_plan.load()
        config, replicas = plan.config.learner, None
        if device == "cuda" and (obstacle := why_no_gpu()):  # on a node that an autoscaler added
            raise InputError(f"learner.device: Ray sees a GPU, but {obstacle}")
        torch.set_num_threads(config.threads)
        if config.count > 1:
            _join_group(first, rank, config.count, device)
            replicas = GroupReplicas()
        self._trainer: Any = (ReplayTrainer if has_replay else Trainer)(plan, device, replicas)

    @ray.method(concurrency_group=_INBOX)
    def receive(self, key: RolloutKey, rollout: Rollout) -> None:
        self._inbox[key] = rollout

    @ray.method(concurrency_group=_INBOX)
    def answer(self) -> None:
        """Shows that it can receive."""

    def add(self, keys: list[RolloutKey]) -> None:
        with self._unless_failed():
            for key in keys:
                self._trainer.add(self._inbox.pop(key))
                for other in [*self._inbox]:  # sent by a collector that was lost before it reported
                    if other.collector == key.collector and other.number < key.number:
                        del self._inbox[other]

    @ray.method(num_returns=2)
    def train(
        self, updates: int, parts: "list[ray.ObjectRef[Batch]]", publish_as: int | None
    ) -> tuple[LearnerReport, Snapshot | None]:
        """The weights are copied out only if they are given an age."""
        with self._unless_failed():
            report = self._trainer.train(updates, partial(self._block, parts) if parts else None)
            return report, None if publish_as is None else self.snapshot(publish_as)

    def snapshot(self, env_steps: int) -> Snapshot:
        return self._trainer.snapshot(env_steps)

    def peek(self, count: int, rng: np.random.Generator) -> Transitions:
        return self._trainer.replay.peek(count, rng)

    def save(self, draft: Draft, env_steps: int) -> Digests:
        with self._unless_failed():
            return self._trainer.save(draft, env_steps)

    def _block(self, refs: "list[ray.ObjectRef[Batch]]") -> Batch:
        """The shards' windows, mixed."""
        block = Batch.concatenate([part.map(as_tensor) for part in ray.get(refs)])
        rng = stream(self._plan.config.seed, "shard order", self._trainer.learner.updates)
        order = as_tensor(rng.permutation(len(block) // block.window))
        return block.map(lambda rows: rows.unflatten(0, (len(order), -1))[order].flatten(0, 1))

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
    # gloo would take the address of the host's name, which is often on loopback, and NCCL the
    # first interface that it finds.
    for interface, addresses in psutil.net_if_addrs().items():
        if ray.util.get_node_ip_address() in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")  # else it is a prefix
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    try:
        store = distributed.TCPStore(*first, timeout=_NEVER)
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=count, timeout=_NEVER
        )
    except RuntimeError as error:
        raise Fault(f"learner {rank} could not join the others: {error!s:.300}") from None


class LearnerGroup:
    def __init__(
        self, pool: ActorPool, reservation: Reservation, device: str, has_replay: bool
    ) -> None:
        self._pool = pool
        self.actors = [
            pool.spawn(LearnerActor, {_INBOX: 1}, **reservation.options(rank))
            for rank in range(pool.plan.config.learner.count)
        ]
        first = self.actors[0].listen.remote() if len(self.actors) > 1 else None
        for rank, actor in enumerate(self.actors):
            started = actor.start.remote(pool.pickled_plan, device, rank, first, has_replay)
            pool.calls.expect(started, f"starting {self._name(rank)}", pool.timeouts.start_s)

    def train(
        self,
        updates: int,
        parts: list[Any],
        publishes: bool,
        then: Callable[[Any, LearnerReport], None],
    ) -> None:
        """The updates that the pacer has just granted. `then` gets any weights' ref too."""
        pool = self._pool
        for rank, actor in enumerate(self.actors):
            age = pool.pacer.clock if publishes and rank == 0 else None
            report, snapshot = actor.train.remote(updates, parts, age)
            heard = partial(then, snapshot if publishes else None) if rank == 0 else lambda _: None
            pool.calls.expect(report, f"a block of {self._name(rank)}'s updates", "block", heard)

    def snapshot(self) -> Any:
        return self.actors[0].snapshot.remote(self._pool.pacer.clock)

    def save(self, draft: Draft, env_steps: int, calls: Calls) -> None:
        """All hold the same state, so the first saves it."""
        saved = self.actors[0].save.remote(draft, env_steps)
        calls.expect(saved, "saving the learner", "save", draft.digests.update)

    def _name(self, rank: int) -> str:
        return f"learner {rank}" if len(self.actors) > 1 else "the learner"
