"""Draws docs/images/features.png from the folder that learned_features.py has filled."""

from pathlib import Path

import mo_gymnasium
import numpy as np
from matplotlib.figure import Figure

import sfdist
from benchmarks import envs
from benchmarks.common import ROOT, parser
from sfdist.envs.grid import CELLS, FourRoomsGrid

words = parser(__doc__)
words.add_argument("folder", type=Path)
FOLDER, STAY, GOAL = words.parse_args().folder, 4, CELLS.index((3, 9))


def draw_cells(axes, values, title):
    image, size = np.full((13, 13), np.nan), np.nanmax(np.abs(values))
    image[tuple(zip(*CELLS, strict=True))] = values
    axes.imshow(image, cmap="RdBu_r", vmin=-size, vmax=size)
    axes.set(title=title, facecolor="0.3")


def on_entering(agent):
    """The mean phi of the steps into each cell of four-room, with nothing collected."""
    env, found = mo_gymnasium.make("four-room-v0").unwrapped, {cell: [] for cell in CELLS}
    for cell, action in np.ndindex(len(CELLS), 4):
        if env.maze[CELLS[cell]] in " _":
            env.reset()
            env.state = (CELLS[cell], env.state[1])
            obs, next_obs = env.state_to_array(env.state), env.step(action)[0]
            found[tuple(next_obs[:2])].append(agent.features(obs, action, next_obs))
    return np.array([np.mean(steps, axis=0) for steps in found.values()])


def draw_rewarded(row, kind):
    phi = on_entering(sfdist.load(FOLDER / f"four-room-{kind}-0"))
    for component, name in enumerate(("squares", "triangles", "circles")):
        draw_cells(row[component], phi[:, component], f"φ{component + 1}: {name}")


def draw_blocks(axes):
    agent, by_block = sfdist.load(FOLDER / "blocks-source-0"), np.argsort(envs.LABELS)
    f = np.array(list(map(agent.state_features, np.eye(envs.STATES)[by_block])))
    axes.imshow(np.linalg.norm(f[:, None] - f, axis=2), cmap="Greys_r")
    axes.set_title("block MDP: distances of f")


def draw_unrewarded(row, kind):
    agent, walk = sfdist.load(FOLDER / f"grid-{kind}-0"), sum(FourRoomsGrid().mdp.transitions)
    phi = np.array([agent.features(cell, STAY, cell) for cell in range(len(CELLS))])
    basis = np.linalg.qr(phi)[0]
    smoothest_first = basis @ np.linalg.eigh(basis.T @ walk @ basis)[1][:, ::-1]
    for axes, rank in zip(row, (2, 4, 20), strict=False):
        draw_cells(axes, smoothest_first[:, rank - 1], f"smoothest, no. {rank}")
    draw_cells(row[3], phi @ agent.goal_task(GOAL), "w · φ of one goal")


figure = Figure(figsize=(9, 9), layout="constrained")
rows = figure.subplots(4, 4, subplot_kw={"xticks": [], "yticks": []})
for row, kind in zip(rows, ("reward", "model", "laplacian", "hilp"), strict=True):
    (draw_rewarded if kind in ("reward", "model") else draw_unrewarded)(row, kind)
    row[0].set_ylabel(kind, fontsize="x-large")
rows[0, 3].set_visible(False)
draw_blocks(rows[1, 3])
figure.savefig(ROOT / "docs/images/features.png", dpi=80)
