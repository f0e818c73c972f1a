import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mdps import block_mdp, generators

from sfdist import tabular
from sfdist.tabular.model_features.learning import k_means


def learned_partition(mdp, dim=None):
    return tabular.partition_of(tabular.learn_model_features(mdp, dim))


@given(generators, st.integers(3, 10), st.integers(1, 4), st.sampled_from([0, 4, None]))
def test_the_default_finds_planted_blocks_with_enough_features(rng, blocks, actions, spare):
    mdp, labels = block_mdp(rng, 40, blocks, actions)
    rounded = tabular.FiniteMDP(np.float32(mdp.transitions), mdp.features, 0.9)
    assert (learned_partition(rounded, None if spare is None else blocks + spare) == labels).all()


@given(generators)
def test_the_default_finds_blocks_that_noise_hides_from_partition_refinement(rng):
    mdp, labels = block_mdp(rng, 80, 5, 4)
    noisy = np.array(mdp.transitions) * (1 + 0.02 * rng.normal(size=(4, 80, 80)))
    mdp = tabular.FiniteMDP(noisy / noisy.sum(axis=2, keepdims=True), mdp.features, 0.9)
    assert tabular.bisimulation(mdp).max() > 70
    assert (learned_partition(mdp, 5) == labels).all()


def test_the_loss_is_gone_before_any_clustering():
    mdp, losses = block_mdp(np.random.default_rng(0), 60, 8)[0], []
    tabular.learn_model_features(mdp, 8, watch=lambda _, model: losses.append(model.loss(mdp)))
    assert losses[0] > 1e-6
    assert losses[-2] < 1e-20


@pytest.mark.parametrize("name", ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1"])
def test_the_default_agrees_with_partition_refinement_on_toy_text(name):
    mdp = tabular.load_mdp(name)
    assert (learned_partition(mdp) == tabular.bisimulation(mdp)).all()


def test_the_default_reaches_states_far_from_any_reward():
    mdp = tabular.load_mdp("column-world", kwargs={"rows": 2, "columns": 40})
    assert learned_partition(mdp).tolist() == 2 * list(range(40))


@pytest.mark.slow
def test_the_papers_schedule_recovers_the_columns_under_a_valid_bound():
    mdp = tabular.load_mdp("column-world")
    stages = {}
    model = tabular.learn_model_features(mdp, 3, schedule="paper", watch=stages.__setitem__)
    assert stages[38_000].transition_norm > 2
    assert stages[40_000].transition_norm == pytest.approx(1, abs=0.01)  # the k-means projection
    assert tabular.partition_of(stages[200_000]).tolist() == 30 * [0, 1, 2]
    assert tabular.partition_of(model).tolist() == 30 * [0, 1, 2]
    assert model.assess(mdp, tabular.optimal_policy(mdp)).value_error < model.bound(mdp) < 1e-9


def test_k_means_finds_a_cluster_of_one():
    rows = np.append(np.random.default_rng(0).normal(0, 0.01, 500) + np.arange(500) % 2, 1.3)
    assert k_means(rows[:, None], 3).tolist() == 250 * [0, 1] + [2]
