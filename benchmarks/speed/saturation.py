"""What each part of a run costs, and a projection from that to larger clusters.

A collector's rollout is made once and sent again and again. Costs are CPU seconds of the process in
question, since on few cores the processes would take each other's wall time. The learners are
timed on a shard's rows. One that holds the replay itself also adds and samples every rollout.
"""

import math
import time

import ray
import torch

import sfdist
from benchmarks.common import parser
from benchmarks.results import Table
from sfdist.data.feed import Feed
from sfdist.data.tensors import as_tensor
from sfdist.distributed.actors import Pickled, ShardActor
from sfdist.distributed.calls import Calls, Timeouts
from sfdist.learning.replicas import Replicas, Share
from sfdist.training.plan import Plan

IS_TINY = parser(__doc__, has_tiny=True).parse_args().tiny
ROUNDS, COLLECTORS = 5 if IS_TINY else 300, 4
LEARNERS, SLOW_STEP_S = (1, 2, 4, 8), 0.005
BYTES_A_SECOND, HOP_S = 1.25e9, 5e-5  # assumed of the network between the learners


class FirstOf(Replicas, Share):
    """Does the arithmetic of one learner among so many, with no one to talk to."""

    def __init__(self, count):
        self.count = count

    def share(self, batch, updates):
        return self

    def of(self, batch):
        return batch[: len(batch) // self.count]


@ray.remote(num_cpus=0)
class Shard(ShardActor):
    def cpu_s(self):
        return time.process_time()


@ray.remote(num_cpus=0)
class Repeater:
    def __init__(self, rollout, report, shard):
        self.rollout, self.report, self.shard = rollout, report, shard

    def collect(self, weights):
        ray.get(self.shard.receive.remote(None, self.rollout))
        return self.report


def costs(work, count):
    """The CPU seconds of this process and of the shard, for each of `count`."""
    before = time.process_time(), ray.get(shard.cpu_s.remote())
    work()
    after = time.process_time(), ray.get(shard.cpu_s.remote())
    return [(now - then) / count for now, then in zip(after, before, strict=True)]


def collect():
    calls = Calls(Timeouts(None))
    for _ in range(ROUNDS):
        shared = ray.put(weights)
        for each in repeaters:
            calls.expect(each.collect.remote(shared), "a rollout", 60)
        calls.settle_all()


def sample():
    for seed in range(ROUNDS):
        ray.get(shard.sample.remote(drawn, seed))


def learn(learner):
    feed.put(rows)
    learner.train(plan.pace.block_updates)


def cpu_s(function, *arguments, repeat=20):
    started = time.process_time()
    for _ in range(repeat):
        function(*arguments)
    return (time.process_time() - started) / repeat


torch.set_num_threads(1)
long_run = "collectors.count=100", "total_steps=1e9", "replay.capacity=1e7"
plan = Plan.check(sfdist.load_config("large-batch", *long_run))
feed, collector, own = Feed("cpu"), plan.collector(0), plan.shard(0)
learners = {count: plan.learner(feed, "cpu", FirstOf(count)) for count in LEARNERS}
weights = learners[1].model.weights()
collector.load_weights(weights, 1)
step_s = cpu_s(collector.collect, 512) / 512


def rollout_steps(step_s, collectors=100):
    return plan.rollout_sizes.pace(plan.pace, collectors, step_s).rollout_steps


steps, block = rollout_steps(step_s), plan.pace.block_updates * plan.config.learner.batch_size
ratio = plan.config.replay.samples_per_insert
rollouts_per_block = block / (ratio * steps)
drawn = plan.block_windows(plan.pace.block_updates) * plan.windows.length
acting = step_s * steps
own_adding = cpu_s(own.add, collector.collect(steps)[0])
own_sampling = cpu_s(own.sample, drawn) / rollouts_per_block

ray.init("local", num_cpus=1, include_dashboard=False)
shard = Shard.remote()
ray.get(shard.start.remote(Pickled(plan), 0))
repeaters = [Repeater.remote(*collector.collect(steps), shard) for _ in range(COLLECTORS)]
ray.get([each.collect.remote(None) for each in repeaters])
driving, adding = costs(collect, ROUNDS * COLLECTORS)
_, sampling = costs(sample, ROUNDS * rollouts_per_block)
rows = ray.get(shard.sample.remote(drawn, 0)).map(as_tensor)
for each in learners.values():
    learn(each)  # the optimiser makes its state
learning = {n: cpu_s(learn, each, repeat=ROUNDS // 5) for n, each in learners.items()}

table = Table("saturation", "Part", "CPU ms for each rollout", "Collectors that one core serves")
for part, seconds in {
    f"A collector, for {steps:,} steps": acting,
    **{f"Each of {n} learner(s)": taken / rollouts_per_block for n, taken in learning.items()},
    f"A learner's own replay, of which {1000 * own_adding:.1f} ms to add": own_adding
    + own_sampling,
    f"A shard, which takes {1000 * adding:.1f} ms to add and the rest to sample": adding + sampling,
    "The driver": driving,
}.items():
    table.row(part, f"{1000 * seconds:.1f}", f"{acting / seconds:.1f}")


def rows_a_second(count):
    """A ring's all-reduce makes 2 (n - 1) hops, each with an n-th of the gradient."""
    size = sum(array.nbytes for array in weights.values())
    talking = 2 * (count - 1) * (HOP_S + size / count / BYTES_A_SECOND)
    return block / (learning[count] + plan.pace.block_updates * talking)


table = Table(
    "sizing",
    *("Environment", "Collectors", "Steps a second", "Shards", "Driver's load"),
    *(f"{count} learner{'s' * (count > 1)}" for count in LEARNERS),
)
for name, seconds in ("As fast as four-room", step_s), ("5 ms a step", step_s + SLOW_STEP_S):
    for collectors in 10, 100, 1000:
        rate = collectors / seconds
        calls = rate / rollout_steps(seconds, collectors)
        ratios = [rows_a_second(count) / rate for count in LEARNERS]
        serving = adding + sampling * min(max(ratios) / ratio, 1)
        table.row(
            *(name, f"{collectors:,}", f"{float(f'{rate:.2g}'):,.0f}"),
            *(math.ceil(rate / steps * serving), f"{calls * driving:.0%}"),
            *(f"{each:.2g}" if each < 10 else f"{each:.0f}" for each in ratios),
        )
