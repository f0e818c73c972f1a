"""A row of cells in which one action goes on and two go back to the start."""

import gymnasium as gym
import minari
import numpy as np
import pytest
import runs

import sfdist
from sfdist.jobs.collect import collect
from sfdist.training.saved_run import SavedRun

CELLS = 12  # a random episode reaches the last with a chance of about 3^-11 for each try


class Lock(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(CELLS), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cell = 0
        return 0, {}

    def step(self, action):
        self._cell = min(self._cell + 1, CELLS - 1) if action == self._cell % 3 else 0
        return self._cell, np.zeros(2), False, False, {}


LOCK = f"env.id={__name__}:Lock", "env.max_episode_steps=20", "collectors.explore=rnd"


@pytest.mark.slow
def test_collect_finds_the_last_cell_and_writes_whole_episodes(tmp_path):
    collect(None, [*LOCK, "collectors.envs=8", f"out={tmp_path}/a", "steps=10_003"])
    episodes = list(minari.MinariDataset(tmp_path / "a/data"))
    assert sum(map(len, episodes)) == 10_003
    assert sum(each.observations.max() == CELLS - 1 for each in episodes) > 20
    for each in episodes:
        cell, goes_on = each.observations[:-1], each.actions == each.observations[:-1] % 3
        assert cell[0] == 0
        assert (each.observations[1:] == np.minimum(cell + 1, CELLS - 1) * goes_on).all()


@pytest.mark.slow
def test_collectors_of_any_method_find_it_too(tmp_path):
    own = "total_steps=20_000", "collectors.envs=16", "learner.batch_size=256"
    sfdist.train(runs.small(*LOCK, *own, f"run_dir={tmp_path}"))
    rows = SavedRun.latest(tmp_path).newest_rows()
    assert (rows["obs"]["leaf0"] == CELLS - 1).sum() > 20
