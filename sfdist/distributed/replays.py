"""Where a run on Ray keeps its replay: in each learner, or in shards if it does not fit there."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from sfdist.base.seeding import draw_seed, stream
from sfdist.distributed.actors import Handle, RolloutKey, ShardActor, shares_of
from sfdist.distributed.calls import Calls
from sfdist.distributed.cluster import Reservation, require_room_for_shards
from sfdist.distributed.pools import ActorPool
from sfdist.storage.checkpoint import Draft

_SHARE_OF_NODE = 0.5


class Replays(ABC):
    holders: list[Handle]  # which together have each step once
    sizes: list[int]  # about how many each of them has

    @abstractmethod
    def receivers(self, collector: int) -> list[Handle]:
        """The actors to which this collector sends its rollouts."""

    @abstractmethod
    def collected(self, key: RolloutKey, steps: int) -> None:
        """All receivers have this rollout."""

    @abstractmethod
    def block(self, updates: int) -> list[Any]:
        """Readies the rows of the next updates. Returns the parts that the learners must fetch."""

    @abstractmethod
    def save(self, draft: Draft, calls: Calls) -> None:
        """Before the first learner saves."""


class InLearners(Replays):
    """The driver says when each rollout is added, so that all learners hold the same replay."""

    def __init__(self, learners: list[Handle]) -> None:
        self._learners, self._arrived = learners, list[RolloutKey]()
        self.holders, self.sizes = learners[:1], [1]

    def receivers(self, collector: int) -> list[Handle]:
        return self._learners

    def collected(self, key: RolloutKey, steps: int) -> None:
        self._arrived.append(key)

    def block(self, updates: int) -> list[Any]:
        self._add_arrived()
        return []

    def save(self, draft: Draft, calls: Calls) -> None:
        self._add_arrived()

    def _add_arrived(self) -> None:
        for learner in self._learners if self._arrived else ():
            learner.add.remote(self._arrived)  # a failure here is raised by the learner's next call
        self._arrived = []


class Shards(Replays):
    """A collector feeds one shard. A block is drawn from all, in proportion to their sizes."""

    def __init__(self, pool: ActorPool, reservation: Reservation) -> None:
        """They go beside the first learner if they fit, as batches are most of the traffic."""
        self._pool, plan = pool, pool.plan
        self.holders, self.sizes = [], [0] * plan.config.replay.shards
        key, count = "data.path" if plan.data else "replay.capacity", len(self.sizes)
        require_room_for_shards(count * plan.shard_bytes, f"{key}: {count} shard(s) need")
        room = _SHARE_OF_NODE * reservation.node_memory(0)
        for index in range(len(self.sizes)):
            place = reservation.strategy(0) if (index + 1) * plan.shard_bytes <= room else "SPREAD"
            self.holders.append(pool.spawn(ShardActor, num_cpus=0, scheduling_strategy=place))
            started = self.holders[index].start.remote(pool.pickled_plan, index)
            then = partial(self.sizes.__setitem__, index)
            pool.calls.expect(started, f"starting shard {index}", pool.timeouts.start_s, then)

    def receivers(self, collector: int) -> list[Handle]:
        return [self.holders[collector % len(self.holders)]]

    def collected(self, key: RolloutKey, steps: int) -> None:
        shard = key.collector % len(self.holders)
        self.sizes[shard] = min(self.sizes[shard] + steps, self._pool.plan.shard_capacity)

    def block(self, updates: int) -> list[Any]:
        plan = self._pool.plan
        rng = stream(plan.config.seed, "shard mix", self._pool.pacer.updates_granted)
        shares = shares_of(plan.block_windows(updates), self.holders, self.sizes, rng)
        return [
            shard.sample.remote(count * plan.windows.length, draw_seed(rng))
            for shard, count in shares
        ]

    def save(self, draft: Draft, calls: Calls) -> None:
        for index, shard in enumerate(self.holders):
            saved = shard.save.remote(draft)
            calls.expect(saved, f"saving shard {index}", "save", draft.digests.update)


def fits_in_learners(pool: ActorPool, reservation: Reservation) -> bool:
    """Each learner needs a copy. A user who asks for several shards gets them."""
    plan = pool.plan
    nodes = [reservation.node(rank) for rank in range(plan.config.learner.count)]
    return plan.config.replay.shards == 1 and all(
        nodes.count(node) * plan.shard_bytes <= _SHARE_OF_NODE * reservation.node_memory(rank)
        for rank, node in enumerate(nodes)
    )
