"""Memory, masks, joint actions and pixels, each run in one process with one thread.

The saved agent is judged by plain episodes on seeds of their own, or by the exact solver. CPU time
is for the whole run, with its own evaluations.
"""

import json
import tempfile
from functools import partial

import gymnasium as gym
import minigrid
import mo_gymnasium
import numpy as np

import sfdist
from benchmarks import measured, puzzles
from benchmarks.common import parser
from benchmarks.memory import with_bytes_held
from benchmarks.results import Table
from sfdist.agent.policy import unit
from sfdist.training.plan import Plan

FETCH_TASKS = (1, 0), (0, 1), (1, -1)
KINDS = "key", "ball"


def play(agent, env, w, seed):
    """The sum of the episode's rewards."""
    (obs, _), episode, total, is_over = env.reset(seed=10**6 + seed), agent.episode(w), 0, False
    while not is_over:
        obs, reward, terminated, truncated, _ = env.step(episode.act(obs))
        total, is_over = total + reward, terminated or truncated
    return total


def right_arm(agent, episodes=200):
    env = gym.make("PuzzleTMaze-v0", disable_env_checker=True)
    return f"{np.mean([play(agent, env, (1, 0), seed)[0] for seed in range(episodes)]):.1%}"


def time_to_the_flag(agent, *wrappers, episodes=100):
    env = mo_gymnasium.make("mo-mountaincar-v0")
    for wrapper in wrappers:
        env = wrapper(env)
    return f"{np.mean([play(agent, env, (1, 0, 0), seed)[0] for seed in range(episodes)]):.1f}"


def fetched(agent, *wrappers, episodes=300):
    """For each task, the share of the episodes with a wanted thing in which one is picked up."""
    env, shares = gym.make("MiniGrid-Fetch-6x6-N2-v0"), []
    for wrapper in wrappers:
        env = wrapper(env)
    room = env.unwrapped
    for w in FETCH_TASKS:
        wanted, picked = KINDS[np.argmax(w)], []
        for seed in range(episodes):
            env.reset(seed=10**6 + seed)
            if any(thing and thing.type == wanted for thing in room.grid.grid):
                play(agent, env, w, seed)
                picked.append(room.carrying is not None and room.carrying.type == wanted)
        shares.append(np.mean(picked))
    return ", ".join(f"{share:.1%}" for share in shares)


def exact_score(env, agent):
    tasks = unit(np.random.default_rng(1).standard_normal((50, 3)))
    ours, best = np.sum([env.values(agent, w) for w in tasks], axis=0)
    return f"{ours / best:.1%}"


def report(asked, name, judge, preset, *settings):
    results, seconds = [], []
    for seed in asked.seeds:
        with tempfile.TemporaryDirectory() as folder:
            here = f"seed={seed}", "collectors.count=0", *asked.set
            run = measured.train(folder, preset, *settings, *here)
            results.append(judge(sfdist.load(folder)))
            seconds.append(run["cost"]["cpu_s"])
    table.row(name, "; ".join(results), f"{max(seconds):.0f}")


def t_maze(asked):
    maze = "env.id=benchmarks.puzzles:PuzzleTMaze-v0", "total_steps=200_000"
    for memory in ("gru", "none"):
        report(asked, f"T-maze, `{memory}`", right_arm, "", *maze, f"network.memory={memory}")


def mountain_car(asked):
    car = "env.id=mo-mountaincar-v0", "gamma=0.99", "tasks.kind=simplex", "total_steps=300_000"
    hidden = "env.wrappers=[benchmarks.puzzles:PositionOnly]", "network.memory=stack"
    report(asked, "Car, fully observed", time_to_the_flag, "", *car)
    judge = lambda agent: time_to_the_flag(agent, puzzles.PositionOnly)  # noqa: E731
    report(asked, "Car, position and `stack`", judge, "", *car, *hidden)


def fetch(asked):
    report(asked, "Fetch, symbols", fetched, "minigrid-fetch")


def fetch_pixels(asked):
    wrapper = minigrid.wrappers.RGBImgPartialObsWrapper
    pixels = f"env.wrappers=[{wrapper.__module__}:{wrapper.__name__}]"
    report(asked, "Fetch, pixels", lambda agent: fetched(agent, wrapper), "minigrid-fetch", pixels)


def actions(asked):
    """All on the defaults, but for the length of the run."""
    masked = "env.action_mask=info:legal"
    for name, kind, kwargs, *more in (
        ("10 actions, masked", puzzles.Lottery, {"sizes": [10], "legal_share": 0.4}, masked),
        ("3 x 3 x 2", puzzles.Lottery, {}),
        ("4 x 4 x 4, masked", puzzles.Lottery, {"sizes": [4] * 3, "legal_share": 0.4}, masked),
        ("Six dimensions of ten", puzzles.Dials, {}),
    ):
        env = (
            f"env.id=benchmarks.puzzles:Puzzle{kind.__name__}-v0",
            f"env.kwargs={json.dumps(kwargs)}",
        )
        report(
            asked,
            name,
            partial(exact_score, kind(**kwargs)),
            "",
            *env,
            *more,
            "total_steps=100_000",
        )


def frames(asked):
    """The memory that a filled replay holds, for frames of 84 x 84."""

    def filled(plan, rollout):
        replay = plan.shard(0)
        for _ in range(25):
            replay.add(rollout)
        return replay

    held = []
    for memory in ("none", "stack"):
        screen = "env.id=benchmarks.puzzles:PuzzleScreen-v0", "replay.capacity=20_000"
        plan = Plan.check(sfdist.load_config(None, *screen, f"network.memory={memory}"))
        rollout, _ = plan.collector(0).collect(1000)
        held.append(with_bytes_held(filled, plan, rollout)[1] / 1e6)
    table.row("20,000 frames, single and with `stack`", "{:.1f} and {:.1f} MB".format(*held), "")


if __name__ == "__main__":
    words = parser(__doc__, t_maze, mountain_car, fetch, fetch_pixels, actions, frames)
    words.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    words.add_argument("--set", nargs="+", default=[], metavar="key=value")
    asked = words.parse_args()
    for part in asked.parts:
        headings = "Problem", "Result of each seed", "CPU s, at most"
        table = Table(part.__name__.replace("_", "-"), *headings, seeds=asked.seeds)
        part(asked)
