import numpy as np
import pytest
from hypothesis import given
from mdps import any_mdp, any_policy, generators, iterated_q

from sfdist import tabular
from sfdist.base.errors import InputError


def test_a_chain_by_hand():
    # State 0 moves on to 1 half of the time, and state 1 stays.
    mdp = tabular.FiniteMDP([[[0.5, 0.5], [0, 1]]], [[[1, 0], [0, 3]]], gamma=0.5)
    np.testing.assert_allclose(tabular.successor_measure(mdp, [0, 0]), [[4 / 3, 2 / 3], [0, 2]])
    np.testing.assert_allclose(tabular.successor_features(mdp, [0, 0]), [[[4 / 3, 2], [0, 6]]])


@given(generators)
def test_psi_is_the_fixed_point_of_a_contraction(rng):
    mdp = any_mdp(rng)
    policy = any_policy(mdp, rng)
    psi = tabular.successor_features(mdp, policy)
    np.testing.assert_allclose(tabular.bellman_operator(mdp, policy, psi), psi, atol=1e-10)
    noise = rng.normal(size=psi.shape)
    left = tabular.bellman_operator(mdp, policy, psi + noise) - psi
    assert np.abs(left).max() <= mdp.gamma * np.abs(noise).max() + 1e-10


@given(generators)
def test_w_dot_psi_is_direct_policy_evaluation(rng):
    mdp, w = any_mdp(rng), rng.normal(size=3)
    policy = any_policy(mdp, rng)
    q = iterated_q(mdp, policy, mdp.features @ w)
    np.testing.assert_allclose(tabular.successor_features(mdp, policy) @ w, q, atol=1e-9)
    values = tabular.successor_measure(mdp, policy) @ (policy * mdp.rewards(w)).sum(0)
    np.testing.assert_allclose(values, (policy * q).sum(0), atol=1e-9)
    np.testing.assert_allclose(tabular.state_values(mdp, policy, w), values, atol=1e-9)


@given(generators)
def test_gpi_is_no_worse_than_any_base_policy_in_any_state(rng):
    mdp, w = any_mdp(rng), rng.normal(size=3)
    bases = [any_policy(mdp, rng), *(tabular.optimal_policy(mdp, z) for z in np.eye(3))]
    improved = tabular.gpi_policy([tabular.successor_features(mdp, pi) for pi in bases], w)
    q = iterated_q(mdp, improved, mdp.rewards(w))
    assert all((q >= iterated_q(mdp, pi, mdp.rewards(w)) - 1e-9).all() for pi in bases)


@given(generators)
def test_no_action_improves_on_the_optimal_policy(rng):
    mdp, w = any_mdp(rng), rng.normal(size=3)
    policy = tabular.optimal_policy(mdp, w)
    q = iterated_q(mdp, policy, mdp.rewards(w))
    np.testing.assert_allclose(q[policy, np.arange(mdp.num_states)], q.max(0), atol=1e-9)
    np.testing.assert_allclose(tabular.optimal_q(mdp, w), q, atol=1e-9)


@given(generators)
def test_regression_recovers_a_planted_task(rng):
    mdp, w = any_mdp(rng, dim=2), rng.normal(size=2)
    np.testing.assert_allclose(mdp.fit_task(mdp.features @ w), w)


def test_the_trip_mdp_gives_the_published_values():
    trip, w = tabular.load_mdp("trip", gamma=1), np.full(2, np.sqrt(0.5))
    psis = [tabular.successor_features(trip, tabular.optimal_policy(trip, z)) for z in np.eye(2)]
    by_gpi = tabular.state_values(trip, tabular.gpi_policy(psis, w), w)
    assert by_gpi[0] == pytest.approx(0.7071, abs=5e-5)
    assert tabular.optimal_q(trip, w)[:, 0].max() == pytest.approx(0.9293, abs=5e-5)


def test_undiscounted_the_optimal_policy_does_not_stand_still():
    # Action 0 stays and action 1 ends the episode for 1, so both have the value 1.
    mdp = tabular.FiniteMDP([np.eye(2), [[0, 1], [0, 1]]], [[0, 0], [1, 0]], gamma=1)
    assert tabular.state_values(mdp, tabular.optimal_policy(mdp)).tolist() == [1, 0]
    assert tabular.state_values(mdp, [0, 0]).tolist() == [0, 0]


def test_undiscounted_an_endless_sum_is_refused():
    with pytest.raises(InputError, match="not finite"):
        tabular.successor_features(tabular.load_mdp("column-world", gamma=1), np.full(90, 2))


def chain(states, gamma, mask=0.0):
    """Action 0 goes back and action 1 on. Going on from the last state pays 1."""
    moves = [np.eye(states)[(np.arange(states) + step).clip(0, states - 1)] for step in (-1, 1)]
    rewards = np.zeros((2, states))
    rewards[1, -1], rewards[0, 0] = 1, mask
    return tabular.FiniteMDP(moves, rewards, gamma)


@pytest.mark.parametrize(
    ("states", "gamma", "mask"), [(300, 0.9, 0), (9, 0.9, -3e38), (9, 0.99999, 0)]
)
def test_planning_is_right_for_faint_values_masked_actions_and_long_horizons(states, gamma, mask):
    mdp = chain(states, gamma, mask)
    assert tabular.optimal_policy(mdp).all()
    exact = gamma ** np.arange(states)[::-1] / (1 - gamma)
    np.testing.assert_allclose(tabular.optimal_q(mdp).max(0), exact, rtol=1e-9)


def test_undiscounted_gpi_does_not_stand_still():
    lake = tabular.load_mdp("FrozenLake-v1", gamma=1, kwargs={"is_slippery": False})
    psi = tabular.successor_features(lake, tabular.optimal_policy(lake))
    assert tabular.state_values(lake, tabular.gpi_policy([psi], mdp=lake))[0] == 1


def test_undiscounted_a_value_that_no_policy_earns_is_refused():
    # State 0 waits, or takes 1 and must then pay 2.
    moves = [np.eye(3)[[0, 2, 2]], np.eye(3)[[1, 2, 2]]]
    with pytest.raises(InputError, match="no policy earns"):
        tabular.optimal_q(tabular.FiniteMDP(moves, [[0, -2, 0], [1, -2, 0]], gamma=1))


def test_rounding_below_zero_is_taken_out():
    mdp = tabular.FiniteMDP([[[1, -5e-17], [0, 1]]], [[0, 1]], gamma=0.5)
    assert mdp.transitions[0].tolist() == [[1, 0], [0, 1]]
