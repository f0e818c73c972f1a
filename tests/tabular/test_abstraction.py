import itertools

import numpy as np
from hypothesis import given
from mdps import block_mdp, dense, generators

from sfdist import tabular


def is_bisimulation(mdp, labels):
    """Definition 1, pair by pair."""
    rewards, transitions = mdp.rewards(), dense(mdp)
    into = np.stack([transitions[..., labels == b].sum(-1) for b in set(labels)], axis=-1)
    return all(
        np.allclose(rewards[:, s], rewards[:, t]) and np.allclose(into[:, s], into[:, t])
        for s, t in itertools.combinations(range(len(labels)), 2)
        if labels[s] == labels[t]
    )


@given(generators)
def test_against_every_partition_of_a_tiny_mdp(rng):
    halves = np.eye(4)[rng.integers(4, size=(2, rng.integers(1, 3), 4))].mean(0)
    mdp = tabular.FiniteMDP(halves, rng.random(halves.shape[:2]) < 0.3, gamma=0.9)
    valid = []
    for labels in map(np.array, itertools.product([0], range(2), range(3), range(4))):
        truth = is_bisimulation(mdp, labels)
        assert tabular.theorem_1_holds(mdp, labels) == truth
        assert tabular.proposition_1_holds(mdp, labels) == truth
        valid += [len(set(labels))] * truth
    found = tabular.bisimulation(mdp)
    assert is_bisimulation(mdp, found)
    assert len(set(found)) == min(valid)


@given(generators)
def test_a_planted_partition_is_found_through_float32(rng):
    mdp, labels = block_mdp(rng)
    rounded = tabular.FiniteMDP(np.float32(mdp.transitions), 1e-9 * mdp.features, 0.9)
    assert (tabular.bisimulation(rounded) == labels).all()


@given(generators)
def test_the_abstract_mdp_has_the_same_values_under_any_weights(rng):
    mdp, labels = block_mdp(rng)
    weights, phi = rng.random(len(labels)), tabular.partition_matrix(labels)
    np.testing.assert_allclose(tabular.weight_matrix(labels, weights) @ phi, np.eye(4), atol=1e-12)
    abstract = tabular.abstract_mdp(mdp, labels, weights)
    np.testing.assert_allclose(tabular.optimal_q(abstract) @ phi.T, tabular.optimal_q(mdp))
    assert tabular.theorem_1_holds(mdp, labels)
    assert tabular.proposition_1_holds(mdp, labels)


def test_the_tolerance_neither_parts_neighbours_nor_chains_them():
    def blocks(rewards):
        mdp = tabular.FiniteMDP([np.eye(len(rewards))], [rewards], gamma=0.9)
        return tabular.bisimulation(mdp, tolerance=0.1).tolist()

    assert blocks([1, 0.549, 0.551, 0.199, 0.201]) == [0, 1, 1, 2, 2]
    assert blocks([1, 0.50, 0.56, 0.64, 0.70]) == [0, 1, 1, 2, 2]
