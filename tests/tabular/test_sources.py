import zipfile

import gymnasium as gym
import numpy as np
import pytest
from mdps import any_mdp, dense

from sfdist import tabular
from sfdist.base.errors import InputError

GOOD = {"transitions": np.full((2, 3, 3), 1 / 3, np.float32), "rewards": np.eye(2, 3, dtype=int)}


def with_row(row):
    transitions = GOOD["transitions"].copy()
    transitions[1, 1:] = row
    return {"transitions": transitions}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_file_with_float32_rounding_is_accepted(tmp_path, save):
    save(tmp_path / "m é.npz", **GOOD, notes=np.array([{}]))
    mdp = tabular.load_mdp(tmp_path / "m é.npz")
    np.testing.assert_allclose(mdp.transitions, 1 / 3, rtol=1e-15)
    assert (mdp.rewards() == GOOD["rewards"]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_row([0.333] * 3), r"transitions\[1, 1\] \(action 1, state 1\) sums to 0.999"),
        (with_row([1.5, -0.5, 0]), r"transitions\[1, 1\] .* negative"),
        (with_row([np.nan, 1, 0]), r"transitions\[1, 1\] .* NaN"),
        ({"transitions": np.full((3, 2, 3), 1 / 3)}, r"transitions must have shape .* \(3, 2, 3\)"),
        ({"transitions": np.array([None])}, "cannot be read"),
        ({"rewards": np.zeros((3, 2))}, r"rewards must have .* \(2, 3\) .* \(3, 2\)"),
        ({"rewards": [[0, 0, 0], [0, 0, np.inf]]}, r"rewards\[1, 2\] .* infinite"),
        ({"rewards": np.full((2, 3), "1")}, "rewards must be .* real numbers"),
        ({"rewards": None}, r"has no array rewards, only \['transitions'\]"),
    ],
)
def test_a_bad_file_is_refused_with_the_array_and_first_bad_row(tmp_path, change, message):
    np.savez(tmp_path / "m.npz", **{k: v for k, v in (GOOD | change).items() if v is not None})
    with pytest.raises(InputError, match=f"m.npz: {message}"):
        tabular.load_mdp(tmp_path / "m.npz")


def test_too_large_an_mdp_is_refused_before_it_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        for name, shape in (("transitions", (4, 10**6, 10**6)), ("rewards", (4, 10**6))):
            with archive.open(f"{name}.npy", "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="1,000,000 states and 4 actions are too many"):
        tabular.load_mdp(tmp_path / "m.npz")
    with pytest.raises(InputError, match="too many"):
        tabular.load_mdp("random", kwargs={"states": 1e9})


def test_a_terminated_transition_leads_to_an_absorbing_state():
    # CliffWalking's own table goes on from the goal at -1 a step. The best path takes 13 steps.
    mdp = tabular.load_mdp("CliffWalking-v1", gamma=0.9)
    assert np.flatnonzero(mdp.is_terminal).tolist() == [48]
    assert mdp.start @ tabular.optimal_q(mdp).max(0) == pytest.approx(-(1 - 0.9**13) / 0.1)


def test_a_table_takes_the_environments_arguments():
    mdp = tabular.load_mdp("FrozenLake-v1", gamma=0.5, kwargs={"is_slippery": False})
    assert mdp.start @ tabular.optimal_q(mdp).max(0) == pytest.approx(0.5**5)


@pytest.mark.parametrize("seed", range(4))
def test_the_environment_samples_the_mdp(seed):
    mdp = any_mdp(np.random.default_rng(seed))
    env = gym.make("sfdist/FiniteMDP-v0", mdp=mdp)
    counts = np.zeros((mdp.num_states, mdp.num_states))
    env.reset(seed=0)
    for _ in range(1000 * mdp.num_states):
        state, _ = env.reset()
        following, reward, *_ = env.step(mdp.num_actions - 1)
        assert (reward == mdp.features[-1, state]).all()
        counts[state, following] += 1
    np.testing.assert_allclose(counts / 1000, dense(mdp)[-1], atol=0.1)
    assert not counts[dense(mdp)[-1] == 0].any()
