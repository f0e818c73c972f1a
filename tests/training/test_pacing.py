import math
from dataclasses import replace

import pytest
import runs
from hypothesis import given, settings
from hypothesis import strategies as st

from sfdist.training.pacing import BLOCKS_IN_FLIGHT, Pace, Pacer


@settings(max_examples=200)
@given(
    st.integers(1, 3000),
    st.sampled_from([0.001, 0.07, 1, 2.5]),
    st.integers(1, 200),
    st.integers(1, 32),
    st.integers(1, 5),
    st.randoms(use_true_random=True),
)
def test_in_any_order_the_run_ends_exactly_and_holds_its_ratio(
    steps, ratio, rollout, block, collectors, rng
):
    pace = Pace(steps, math.ceil(steps * ratio), steps // 10, rollout, block, collectors)
    pacer, collecting, learning = Pacer(pace), [], []
    while not pacer.finished:
        while updates := pacer.grant_updates():
            learning.append(updates)
        while len(collecting) < collectors and (granted := pacer.grant_steps()):
            collecting.append(granted)
        assert collecting or learning, "deadlock"
        assert sum(learning) <= BLOCKS_IN_FLIGHT * block
        if collecting and (not learning or rng.random() < 0.5):
            pacer.steps += collecting.pop(rng.randrange(len(collecting)))
        else:
            pacer.updates += learning.pop(0)
        pacer.pace = replace(pace, rollout_steps=rng.randint(1, rollout))
        learned_from = pacer.updates * steps / pace.total_updates
        assert learned_from <= pacer.steps
        assert pacer.steps <= max(learned_from + pace.lead_steps, pace.warmup_steps) + rollout
    assert (pacer.steps, pacer.updates) == (steps, pace.total_updates)


@pytest.mark.parametrize(
    ("settings", "step_s", "steps_per_env"),
    [
        ("total_steps=1e8", 1e-4, 1250),  # half a second of four environments
        ("total_steps=1e8", 5e-3, 25),
        ("total_steps=1e8", 10, 1),
        ("total_steps=1e8 timeout_s=2", 1e-4, 250),
        ("total_steps=2000", 1e-4, 16),
        ("total_steps=1e5", 1e-4, 250),  # a hundredth of the run
        ("total_steps=1e5 collectors.count=5", 1e-4, 50),
        ("total_steps=1e8 checkpoint.agent_every_steps=200", 1e-4, 25),
        ("total_steps=1e8 replay.capacity=8000", 1e-4, 500),
    ],
)
def test_a_rollout_on_ray_is_sized_by_its_cost(settings, step_s, steps_per_env):
    plan = runs.plan("collectors.count=1", *settings.split())
    pace = plan.rollout_sizes.pace(plan.pace, plan.pace.collectors, step_s)
    assert pace.rollout_steps == 4 * steps_per_env


def test_a_rollout_in_one_process_reads_no_clock():
    assert runs.plan("total_steps=1e6").pace.rollout_steps == 4 * 16


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ("collectors.count=1 total_steps=2000", 16),  # one rollout's, at an update for four steps
        ("collectors.count=1 total_steps=10000", 25),
        ("collectors.count=1 total_steps=10000 replay.capacity=8000", 20),
        ("collectors.count=1 total_steps=15000", 32),
        ("collectors.count=1 total_steps=15000 checkpoint.agent_every_steps=160", 20),
        ("collectors.count=1 total_steps=10000 timeout_s=5", 16),
        ("collectors.count=0 total_steps=10000", 16),
    ],
)
def test_a_block_on_ray_grows_to_a_hundredth_of_the_run_or_the_replay(settings, updates):
    assert runs.plan(*settings.split()).pace.block_updates == updates


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ("total_steps=1e5", 32),  # 25,000 updates
        ("total_steps=2e5", 96),
        ("total_steps=1e7", 128),
        ("total_steps=1e7 timeout_s=5", 16),
    ],
)
def test_a_gpu_has_longer_blocks_in_a_long_run(settings, updates):
    plan = runs.plan("collectors.count=1", *settings.split())
    assert plan.paced_for("cuda").pace.block_updates == updates
    assert plan.paced_for("cpu").pace == plan.pace
