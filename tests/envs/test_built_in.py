import gymnasium as gym
import numpy as np
import pytest
import runs
from mo_gymnasium.envs.four_room.four_room import MAZE

from sfdist.envs import grid, scavenger
from sfdist.evaluation.suite import suite_optima


def test_the_grid_has_the_walls_of_four_room_and_no_reward():
    assert [tuple(cell) for cell in np.argwhere(MAZE != "X")] == grid.CELLS
    env = gym.make("sfdist/FourRoomsGrid-v0")
    cell = grid.CELLS[env.reset(seed=0)[0]]
    for action in np.random.default_rng(0).integers(5, size=60):
        obs, reward, terminated, _, _ = env.step(action)
        aimed = tuple(np.add(cell, [(0, -1), (-1, 0), (0, 1), (1, 0), (0, 0)][action]))
        cell = aimed if aimed in grid.CELLS else cell
        assert (grid.CELLS[obs], reward.tolist(), terminated) == (cell, [0], False)


def test_the_optimum_of_a_goal_by_hand():
    """In two steps, the corner pays twice from itself and 2 cells, and once from 3 more."""
    goal = ("env.id=sfdist/FourRoomsGrid-v0", "evaluation.goals=[0]", "env.max_episode_steps=2")
    plan = runs.plan(*goal)
    assert suite_optima(plan.suite, plan.factory, 0.5).values == pytest.approx(
        [(3 * 1.5 + 3 * 0.5) / 152]
    )


@pytest.mark.parametrize("seed", range(5))
def test_scavenger_follows_a_plain_model_of_its_world(seed):
    env, rng = scavenger.Scavenger(), np.random.default_rng(seed)
    obs, _ = env.reset(seed=seed)
    walls = obs[..., 3]
    place = (-np.array([walls.all(1).argmax(), walls.all(0).argmax()])) % 11
    world = np.roll(obs, place, axis=(0, 1))
    objects = {(row, column): kind for row, column, kind in np.argwhere(world[..., :2])}
    assert (len(objects), walls.sum()) == (10, 21)
    assert all(0 not in cell and cell != tuple(place) for cell in objects)
    for action in rng.integers(4, size=300):
        place = (place + np.array([(-1, 0), (1, 0), (0, -1), (0, 1)][action])).clip(1, 10)
        obs, reward, terminated, _, _ = env.step(action)
        kind = objects.pop(tuple(place), None)
        assert (reward.tolist(), terminated) == ([kind == 0, kind == 1], False)
        shown = np.argwhere(np.roll(obs, place, axis=(0, 1))[..., :2])
        assert {(row, column): kind for row, column, kind in shown} == objects
        assert np.argwhere(obs[..., 2]).tolist() == [[0, 0]]
