"""The exact model that the benchmarks score by, against the environment of the tutorial."""

import grocer
import numpy as np
import pytest

from benchmarks import grocer_model


class Restocking:
    def act_batch(self, states, task):
        return np.where(states[:, 0] < 12 - 4 * states[:, 2], 5, 0)


def test_its_returns_are_those_of_played_episodes():
    env, totals = grocer.Grocer(), np.zeros((400, 3))
    for seed, total in enumerate(totals):
        obs, _ = env.reset(seed=seed)
        for _ in range(grocer_model.DAYS):
            obs, cumulants, *_ = env.step(Restocking().act_batch(obs[None], None)[0])
            total += cumulants
    errors = (totals.mean(0) - grocer_model.totals(Restocking(), None)) / (totals.std(0) / 20)
    assert errors == pytest.approx([0, 0, 0], abs=3)
