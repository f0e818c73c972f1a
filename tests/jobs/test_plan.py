"""What a checked run holds, and the parts that it builds."""

import pytest
import runs
import torch

import sfdist
from sfdist.base.errors import InputError
from sfdist.config.changes import given_keys
from sfdist.training.plan import Plan
from sfdist.training.trainer import ReplayTrainer

LQR = "env.id=sfdist/LinearQuadratic-v0"


def test_a_plans_config_is_resolved_and_frozen():
    config = runs.plan(LQR, "network.memory=stack").config
    assert (config.collectors.epsilon, config.network.memory_steps) == (0.3, 4)
    assert config.env.max_episode_steps
    for section, name in (config, "seed"), (config.learner, "batch_size"):
        with pytest.raises(InputError, match=f"{name}: .* cannot change"):
            setattr(section, name, 32)


def test_the_callers_config_is_left_as_it_was(tmp_path):
    config = runs.small(LQR, "network.memory=stack", "total_steps=100", f"run_dir={tmp_path}")
    before = config.model_dump(), given_keys(config)
    Plan.check(config)
    sfdist.train(config)
    assert (config.model_dump(), given_keys(config)) == before
    config.seed, config.learner.batch_size = 1, 32


@pytest.mark.parametrize("more", [[], ["network.memory=stack"], ["learner.batch_size=61"]])
def test_a_replay_that_its_device_has_no_room_for_is_fed_to_the_learner(more, monkeypatch):
    def trained():
        trainer = ReplayTrainer(plan, "cpu:0")  # by its name, another device than the replay's
        trainer.add(rollout)
        sample, drawn = trainer.replay.sample, []
        trainer.replay.sample = lambda rows: drawn.append(rows) or sample(rows)
        reports = [trainer.train(updates) for updates in sizes]
        assert len(drawn) == len(sizes)  # one for a block, and not one for each round
        return trainer.learner, [report.metrics["learner/vector_loss"] for report in reports]

    monkeypatch.setattr("sfdist.training.trainer.has_room_for_replay", lambda *_: False)
    plan, sizes = runs.plan(*more), (32, 1, 7, 32, 32, 32)
    rollout = plan.collector(0).collect(500)[0]
    learner, losses = trained()
    assert learner.updates == sum(sizes)
    assert losses[-1] < losses[0] / 4
    torch.rand(1)  # a block must not depend on the state of torch's generator
    assert trained()[1] == losses
