from dataclasses import replace

import gymnasium as gym
import kit
import learners
import numpy as np
import pytest
import runs
import torch
from ray.rllib.core.rl_module import RLModule
from ray.rllib.utils.spaces.space_utils import batch

import sfdist
from sfdist.base.errors import InputError
from sfdist.data.batch import Batch
from sfdist.rllib.module import export

MASKED = "env.id=kit:Kit-v0", "env.kwargs.masked=true"


def untrained(*settings):
    plan = runs.plan(*MASKED, *settings)
    snapshot = runs.random_snapshot(plan.spec)
    return plan, snapshot, sfdist.Agent(snapshot.to_model(plan.spec), 0)


@pytest.mark.parametrize("softness", [0, 0.2])
def test_the_target_follows_the_best_legal_action(softness):
    """psi is 0, 100, 200 and 300 for the four actions, in every state."""
    plan = runs.plan(*MASKED, "env.action_mask=info:legal", f"method.kwargs.softness={softness}")
    method, rows = learners.fed(plan)[0].method, plan.collector(0).collect(40)[0].transitions
    method.target.head.bias.copy_(torch.tensor([150, 0, 100, 200, 300]).repeat_interleave(2))
    w = torch.eye(2)[[0] * 40]
    steps = replace(Batch.of(rows), phi=torch.zeros(40, 2), z=w).adding(w=w, trace=torch.arange(40))
    with torch.no_grad():
        targets = method.targets(steps).extra["target"]
    best = (rows.next_obs["mask"] * [0, 100, 200, 300]).max(1)
    assert best.min() < 300
    np.testing.assert_allclose(targets[:, 0], 0.5 * best * ~rows.terminated, atol=2)


@pytest.mark.parametrize("candidates", ["trusted", "task", "both"])
def test_act_takes_the_mask_from_the_observation_or_the_caller(candidates):
    agent, (obs, _) = untrained("env.action_mask=obs:legal")[2], kit.Kit().reset(seed=0)
    each = [obs | {"legal": legal} for legal in np.eye(4)]
    assert agent.act_batch(each, [1, -1], candidates).tolist() == [1, 2, 3, 4]
    assert agent.act(obs | {"legal": [0, 1, 1, 0]}, [1, -1], candidates, mask=[1, 0, 1, 1]) == 3
    with pytest.raises(InputError, match="allows no action"):
        agent.act(each[0], [1, -1], mask=[0, 1, 1, 1])


def test_an_agent_whose_masks_were_in_the_info_asks_for_one():
    agent, (obs, _) = untrained("env.action_mask=info:legal")[2], kit.Kit().reset(seed=0)
    assert agent.act_batch([obs] * 4, [1, 0], mask=np.eye(4)).tolist() == [1, 2, 3, 4]
    for call in (agent.act, agent.predicted_returns):
        with pytest.raises(InputError, match=r"Pass mask=info\['legal'\]"):
            call(obs, [1, 0])


@pytest.mark.parametrize(
    "settings",
    [
        ("env.action_mask=obs:legal", "env.kwargs.actions=joint"),
        ("env.action_mask=info:legal", "env.kwargs.actions=factored", "network.memory=gru"),
        ("env.action_mask=obs:legal", "network.memory=stack"),
    ],
)
def test_the_exported_module_acts_as_an_episode_does(settings, tmp_path):
    plan, snapshot, agent = untrained(*settings)
    export(plan.spec, snapshot.weights, tmp_path)
    module, env = RLModule.from_checkpoint(tmp_path), gym.make("Kit-v0", **plan.config.env.kwargs)
    played, (obs, _) = kit.play(agent, env, [1, 2], seed=3), env.reset(seed=3)
    state = batch([module.get_initial_state()]) if module.is_stateful() else None
    assert len(played) > 4
    for expected, _ in played:
        del obs["mission"]
        inputs = {"observation": obs, "w": np.array([1, 2])}
        inputs |= {"action_mask": obs["legal"]} if "info" in settings[0] else {}
        inputs = batch([batch([inputs]) if state else inputs])
        found = module.forward_inference({"obs": inputs, "state_in": state})
        assert found["actions"].flatten().tolist() == np.ravel(expected).tolist()
        obs, state = env.step(expected)[0], found.get("state_out")
