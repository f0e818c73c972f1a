"""Where the replay goes, and what a learner does with its rollouts, with no cluster."""

from types import SimpleNamespace

import pytest
import runs

from sfdist.distributed.actors import Pickled, RolloutKey
from sfdist.distributed.learners import LearnerActor
from sfdist.distributed.replays import fits_in_learners


@pytest.mark.parametrize(
    ("rooms", "nodes", "shards", "fits"),
    [
        ({"a": 2}, "a", 1, True),
        ({"a": 1.9}, "a", 1, False),
        ({"a": 99}, "a", 2, False),
        ({"a": 3}, "aa", 1, False),  # each learner has a copy
        ({"a": 2, "b": 2}, "ab", 1, True),
        ({"a": 99, "b": 1}, "ab", 1, False),
    ],
)
def test_the_learners_replays_may_take_half_of_each_node(rooms, nodes, shards, fits):
    plan = runs.plan("collectors.count=2", f"learner.count={len(nodes)}", f"replay.shards={shards}")
    reservation = SimpleNamespace(
        node=nodes.__getitem__, node_memory=lambda rank: rooms[nodes[rank]] * plan.shard_bytes
    )
    assert fits_in_learners(SimpleNamespace(plan=plan), reservation) == fits


def test_a_lost_collectors_rollout_is_neither_added_nor_kept():
    plan, learner = runs.plan("collectors.count=2"), LearnerActor()
    learner.start(Pickled(plan), "cpu", 0, None, has_replay=True)
    lost, awaited, added, later = map(RolloutKey, (0, 1, 0, 0), range(4))
    for key in lost, awaited, added, later:
        learner.receive(key, plan.collector(key.collector).collect(40)[0])
    learner.add([added])
    assert len(learner._trainer.replay) == 40
    assert set(learner._inbox) == {awaited, later}
