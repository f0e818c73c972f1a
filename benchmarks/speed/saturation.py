"""The most that a shard and the driver can serve, with collectors that cost nothing.

A collector's rollout is made once and sent again and again. Costs are CPU seconds of the process in
question, since on few cores the processes would take each other's wall time.
"""

import time

import ray

import sfdist
from benchmarks.common import parser
from benchmarks.results import Table
from sfdist.distributed.actors import Pickled, ShardActor
from sfdist.distributed.calls import Calls, Timeouts
from sfdist.training.plan import Plan

IS_TINY = parser(__doc__, has_tiny=True).parse_args().tiny
ROUNDS, COLLECTORS = 5 if IS_TINY else 300, 4


@ray.remote(num_cpus=0)
class Shard(ShardActor):
    def cpu_s(self):
        return time.process_time()


@ray.remote(num_cpus=0)
class Repeater:
    def __init__(self, rollout, report, shard):
        self.rollout, self.report, self.shard = rollout, report, shard

    def collect(self, weights):
        ray.get(self.shard.add.remote(self.rollout))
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
    for _ in range(ROUNDS):
        ray.get(shard.sample.remote(block))


def cpu_s(function, *arguments, repeat=20):
    started = time.process_time()
    for _ in range(repeat):
        function(*arguments)
    return (time.process_time() - started) / repeat


plan = Plan.check(sfdist.load_config(None, "collectors.count=100"))  # for such a run's rollouts
steps, block = plan.pace.rollout_steps, plan.pace.block_updates * plan.config.learner.batch_size
ratio = plan.config.replay.samples_per_insert
rollouts_per_block = block / (ratio * steps)
learner, collector = plan.learner("cpu"), plan.collector(0)
weights = learner.model.weights()
collector.load_weights(weights, 1)
acting = cpu_s(collector.collect, steps)

ray.init("local", num_cpus=1, include_dashboard=False)
shard = Shard.remote()
ray.get(shard.start.remote(Pickled(plan), 0))
repeaters = [Repeater.remote(*collector.collect(steps), shard) for _ in range(COLLECTORS)]
ray.get([each.collect.remote(None) for each in repeaters])
driving, adding = costs(collect, ROUNDS * COLLECTORS)
_, sampling = costs(sample, ROUNDS * rollouts_per_block)
learning = cpu_s(learner.train, ray.get(shard.sample.remote(block))) / rollouts_per_block

table = Table(
    "saturation",
    "Part",
    "CPU ms for each rollout",
    "Steps/s on one core",
    "Collectors that it serves",
)
for part, seconds in {
    f"A collector, for {steps} steps": acting,
    f"The learner, at {ratio:g} rows a step": learning,
    f"A shard: {1000 * adding:.2f} ms to add, and the rest to sample": adding + sampling,
    "The driver": driving,
}.items():
    table.row(part, f"{1000 * seconds:.2f}", f"{steps / seconds:,.0f}", f"{acting / seconds:.1f}")
size = sum(array.nbytes for array in weights.values())
print(f"\nWeights: {size / 1e6:.2f} MB, or {size / acting / 1e6:.1f} MB/s for each collector")
