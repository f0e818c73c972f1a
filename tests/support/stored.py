"""Episodes as plain arrays, and the same episodes as each format's files."""

import os
from dataclasses import dataclass
from unittest import mock

import h5py
import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.ends.reading import Reading
from sfdist.data.transitions import Transitions


@dataclass
class Episode:
    obs: np.ndarray  # one more than the steps
    action: np.ndarray
    reward: np.ndarray
    terminates: bool

    @property
    def ends(self):
        return np.arange(len(self.action)) == len(self.action) - 1


def episodes(lengths, terminate=(), seed=0):
    rng = np.random.default_rng(seed)
    return [
        Episode(
            rng.normal(size=(n + 1, 3)).astype(np.float32),
            rng.uniform(-1, 1, (n, 2)).astype(np.float32),
            rng.normal(size=n).astype(np.float32),
            index in terminate,
        )
        for index, n in enumerate(lengths)
    ]


def walks(lengths, terminate=(), seed=0):
    """Each begins anywhere, and moves a little at a time."""
    listed = episodes(lengths, terminate, seed)
    for each in listed:
        each.obs[:] = 10 * each.obs[0] + 0.1 * each.obs.cumsum(0)
    return listed


def check(path, env=None, **reading):
    return Dataset.check(path, env, Reading(**reading))


def read(path, env=None, **reading):
    """The data set, and its steps by D4RL's names."""
    data = check(path, env, **reading)
    rows = Transitions.concatenate(list(data.transitions()))
    return data, {
        "observations": rows.obs["leaf0"],
        "next_observations": rows.next_obs["leaf0"],
        "actions": data.spec.actions.to_env(rows.action),
        "rewards": rows.cumulants[:, 0],
        "terminals": rows.terminated,
        "timeouts": rows.truncated,
    }


def assert_same(found, wanted, *names):
    for name in names or wanted:
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-6, err_msg=name)


def d4rl_arrays(listed):
    columns = {
        "observations": lambda e: e.obs[:-1],
        "next_observations": lambda e: e.obs[1:],
        "actions": lambda e: e.action,
        "rewards": lambda e: e.reward,
        "terminals": lambda e: e.ends & e.terminates,
        "timeouts": lambda e: e.ends & (not e.terminates),
    }
    return {name: np.concatenate(list(map(of, listed))) for name, of in columns.items()}


def write_flat(path, arrays):
    """An array that is None is left out."""
    arrays = {name: array for name, array in arrays.items() if array is not None}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays | {"metadata/algorithm": "by hand"})
    return path


def write_ogbench(path, listed):
    """As its generators do: each trajectory's last state has an action that was never followed."""
    columns = {
        "observations": lambda e: e.obs,
        "actions": lambda e: np.concatenate([e.action, e.action[:1]]),
        "terminals": lambda e: np.append(0 * e.ends, 1).astype(bool),
    }
    return write_flat(path, {k: np.concatenate(list(map(of, listed))) for k, of in columns.items()})


def write_exorl(folder, listed):
    folder.mkdir()
    for index, e in enumerate(listed):
        np.savez(
            folder / f"episode_{index}_{len(e.action)}.npz",
            observation=e.obs,
            action=np.concatenate([np.full_like(e.action[:1], np.nan), e.action]),
            reward=np.append(0, e.reward)[:, None],
            discount=np.append(1.0, ~(e.ends & e.terminates))[:, None],
        )
    return folder


def write_minari(root, listed, data_format="hdf5"):
    buffers = [
        EpisodeBuffer(
            observations=e.obs,
            actions=e.action,
            rewards=e.reward,
            terminations=e.ends & e.terminates,
            truncations=e.ends & (not e.terminates),
        )
        for e in listed
    ]
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(root)):
        minari.create_dataset_from_buffers(
            "mine/walk-v0",
            buffers,
            observation_space=spaces.Box(-np.inf, np.inf, (3,)),
            action_space=spaces.Box(-1, 1, (2,)),
            data_format=data_format,
        )
    return root / "mine/walk-v0"
