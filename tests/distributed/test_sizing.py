import pytest
import runs

from sfdist.base.errors import InputError
from sfdist.distributed.sizing import Costs, RolloutCost
from sfdist.training.trainer import LearnerReport


def test_the_learner_needs_as_many_collectors_as_its_steps_take_longer():
    costs = Costs(step_s=1)
    costs.collected(RolloutCost(0.1, 0.1), steps=100, has_policy=False)
    for update_s in 5, 0.2, 0.1:
        costs.learned(LearnerReport(10, {}, {"idle": 99, "update": update_s, "data": 0.1}))
    assert not costs.are_known
    costs.collected(RolloutCost(0.5, 0.05), steps=100, has_policy=True)
    assert costs.are_known and costs.core_share == pytest.approx(0.1)
    # An update takes 20 ms, and its 50 steps 250 ms.
    assert costs.collectors_needed(updates_per_step=1 / 50) == 16


@pytest.mark.parametrize(
    "core_share, cpus_each, free_cpus, room",
    [
        (1, 0.5, [0.5], 1),  # a second would take the learner's core
        (0.05, 0.5, [0.5], 2),
        (1, 0.5, [2.5, 4], 7),
        (0.05, 1, [0.5, 0.5, 1.5], 2),
        (0.05, 0, [1], 20),
        (1, 0.5, [0], 1),
    ],
)
def test_the_room_for_collectors(core_share, cpus_each, free_cpus, room):
    assert Costs(1, core_share).room(1, cpus_each, free_cpus) == room


def test_auto_begins_with_a_collector_for_each_shard():
    assert runs.small("collectors.count=auto", "replay.shards=3").collector_count == 3
    assert runs.small("collectors.count=1e1").collector_count == 10
    with pytest.raises(InputError, match=r"^collectors.count: must be a number or auto, not many$"):
        runs.small("collectors.count=many")
