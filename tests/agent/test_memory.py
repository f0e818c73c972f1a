"""What psi sees while it learns is what it saw while it acted."""

import gymnasium as gym
import kit
import numpy as np
import pytest
import runs
import torch
from torch.testing import assert_close

import sfdist
from sfdist.base.errors import InputError
from sfdist.rllib.evaluator import RLlibEvaluator


@pytest.mark.parametrize("actions", ["discrete", "factored", "box"])
@pytest.mark.parametrize("kind", ["stack", "gru"])
def test_the_replay_gives_what_was_seen_step_by_step(kind, actions):
    plan = runs.plan("env.id=kit:Kit-v0", f"env.kwargs.actions={actions}", f"network.memory={kind}")
    collector, replay, seen = plan.collector(0), plan.shard(0), {}
    memory = collector._model.psi.memory
    step = memory.step

    def noting(obs, carry):  # no two pictures are alike
        found, carry = step(obs, carry)
        seen.update({p.numpy().tobytes(): [f[i] for f in found] for i, p in enumerate(obs[0])})
        return found, carry

    memory.step = noting
    for steps in (7, 50, 33, 110):  # rounds that some environments sit out
        replay.add(collector.collect(steps)[0])
    del memory.step  # or `after` would note its own results
    torch.manual_seed(0)
    batch, checked = replay.sample(256), 0
    for obs, found in ((batch.obs, memory.before(batch)), (batch.next_obs, memory.after(batch))):
        for i in batch.weight.nonzero()[:, 0]:  # the others only fill the memory
            picture = obs[0][i]
            if expected := seen.get(picture.numpy().tobytes()):
                assert_close([leaf[i] for leaf in found], expected, atol=1e-4, rtol=1e-4)
                checked += 1
    assert checked > 200


def test_a_stack_is_gymnasiums():
    plan = runs.plan("env.id=mo-mountaincar-v0", "network.memory=stack", "network.memory_steps=3")
    memory = runs.random_snapshot(plan.spec).to_model(plan.spec).psi.memory
    env = gym.wrappers.FrameStackObservation(gym.make("MountainCar-v0"), 3)
    stack, carry = env.reset(seed=0)[0], memory.blank(1)
    for _ in range(5):
        (seen,), carry = memory.step([torch.tensor(stack[-1:])], carry)
        assert seen[0].tolist() == stack.tolist()
        stack = env.step(0)[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stack", "gru"])
def test_rllib_and_an_episode_carry_the_same_memory(kind):
    """Its episodes are longer than the runner's own, and the environments play several each."""
    long = "env.id=kit:Kit-v0", "env.max_episode_steps=100", "evaluation.episodes=10", "gamma=1"
    plan = runs.plan(*long, f"network.memory={kind}")
    snapshot, evaluator = (
        runs.random_snapshot(plan.spec),
        RLlibEvaluator(plan.spec, plan.factory, plan.suite),
    )
    evaluator.choices = ["trusted"]
    found = evaluator.evaluate(snapshot, final=True).played["trusted"].cumulants
    agent, env = sfdist.Agent(snapshot.to_model(plan.spec), 0), gym.make("Kit-v0", 100)
    for task, number in np.ndindex(6, 10):
        played = kit.play(agent, env, plan.suite.weights[task], plan.suite.reset_seed(task, number))
        np.testing.assert_allclose(found[task, number], sum(r for _, r in played), atol=1e-3)
    with pytest.raises(InputError, match=r"agent\.episode\(w\)"):
        agent.act(env.reset()[0], [1, 0], "task")


@pytest.mark.parametrize("kind", ["stack", "gru"])
def test_with_memory_an_unchanged_observation_brings_no_new_task(kind):
    plan = runs.plan("env.id=toys:OneState-v0", "collectors.redraw=1", f"network.memory={kind}")
    collector = plan.collector(0)
    collector.load_weights(runs.random_snapshot(plan.spec).weights, 1)
    assert len(np.unique(collector.collect(40)[0].transitions.task, axis=0)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stack", "gru"])
def test_memory_finds_the_arm_that_the_cue_named(kind, tmp_path):
    maze = (
        "env.id=puzzles:PuzzleTMaze-v0",
        "env.kwargs.length=1",
        "env.max_episode_steps=4",
    )
    tests = "evaluation.tasks=[[1, 0], [0, 1]]", "evaluation.episodes=20"
    config = runs.small(
        *maze, *tests, "total_steps=3000", f"network.memory={kind}", f"run_dir={tmp_path}"
    )
    assert sfdist.train(config).summary["eval/return"] == pytest.approx(0.5**2)


def test_the_replay_of_a_stack_is_no_larger():
    picture = "env.id=kit:Kit-v0", "env.kwargs.side=84"
    alone, stacked = (
        runs.plan(*picture, f"network.memory={m}").shard(0) for m in ("none", "stack")
    )
    assert alone._rows.nbytes == stacked._rows.nbytes
