"""What a finished run sends to W&B besides its metrics: two pictures and its agent."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from sfdist.agent.agent import Agent
from sfdist.agent.model import ModelSpec
from sfdist.agent.saved import Snapshot, write_agent
from sfdist.base.seeding import GlobalRandomness
from sfdist.data.masks import find_mask
from sfdist.evaluation.scores import Evaluation
from sfdist.reports.plots import task_map
from sfdist.storage import checkpoint
from sfdist.tracking.console import say
from sfdist.training.plan import Plan

_MOST_FRAMES = 200
_LONGEST_SIDE = 360  # pixels
_FRAME_MS, _LAST_FRAME_MS = 150, 1000


@contextlib.contextmanager
def agent_alone(spec: ModelSpec, snapshot: Snapshot) -> Iterator[Path]:
    """A folder that `sfdist.load` opens, without the replay."""
    with tempfile.TemporaryDirectory() as name:
        with checkpoint.saving(Path(name), snapshot.env_steps) as draft:
            write_agent(draft, spec, snapshot)
        yield Path(name)


def draw_pictures(
    plan: Plan, snapshot: Snapshot, evaluation: Evaluation, folder: Path
) -> list[Path]:
    rows = [row for row in evaluation.task_rows() if row["candidates"] == evaluation.default_choice]
    task_map(rows).savefig(map_path := folder / "task_map.png")
    if not plan.config.wandb.video:
        return [map_path]
    task = int(np.argmax([row["return"] for row in rows]))
    try:
        frames = list(_frames(plan, snapshot, rows[task].get("w", rows[task]["task"]), task))
    except Exception as error:
        say(f"Warning: no video, as {plan.config.env.id} failed to render ({error!r:.200}).")
        return [map_path]
    if not frames:
        return [map_path]
    durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_FRAME_MS]
    video = folder / "rollout.gif"
    frames[0].save(video, save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return [map_path, video]


def _frames(plan: Plan, snapshot: Snapshot, w: list[float], task: int) -> Iterator[Image.Image]:
    """Of the first test episode of this task. There are none if the environment cannot render."""
    with contextlib.closing(plan.factory.make()) as plain:
        if "rgb_array" not in plain.gym_env.metadata.get("render_modes", ()):
            return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame would look for a screen
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    factory = plan.factory.with_kwargs(render_mode="rgb_array")
    agent = Agent(snapshot.to_model(plan.spec), snapshot.env_steps)
    seed = plan.suite.reset_seed(task, episode=0)
    with GlobalRandomness(seed).active(), contextlib.closing(factory.make().gym_env) as env:
        (obs, info), episode = env.reset(seed=seed), agent.episode(w)
        yield _small(env.render())
        for _ in range(_MOST_FRAMES - 1):
            mask = find_mask(source, obs, info) if (source := plan.spec.env.action_mask) else None
            obs, _, terminated, truncated, info = env.step(episode.act(obs, mask))
            yield _small(env.render())
            if terminated or truncated:
                return


def _small(pixels: object) -> Image.Image:
    image = Image.fromarray(np.array(pixels, np.uint8))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image
